"""Whole windows with one label each: what the published method learns from, and what its bundles remember."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioprof_model.arrays import Bools, Floats, Ints, unit
from bioprof_model.audio.profile import is_steady
from bioprof_model.labels import BACKGROUND


@dataclass(frozen=True)
class Examples:
    """One row a window."""

    embeddings: Floats
    profiles: Floats
    names: NDArray[np.str_]
    """Each row's label."""
    known: Bools
    recordings: NDArray[np.str_]
    """Rows that share one stay on the same side of a split."""
    varied: Bools
    """Whether the row is an altered copy, made by `training.augment`."""
    clips: Ints
    """Each row's place in the list of clips that it came from, or -1."""
    offsets_s: Floats
    calling: Bools
    """Whether something stands out in the row."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Bools | Ints) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def unknown_names(self) -> list[str]:
        return np.unique(self.names[~self.known]).tolist()

    @property
    def is_background(self) -> Bools:
        return self.known & (self.names == BACKGROUND)

    @cached_property
    def calling_labels(self) -> dict[str, bool]:
        """Whether each one's sounds stand out from their noise, as birds do and rain doesn't."""
        own = self[~self.varied]
        return {name: bool(own.calling[own.names == name].mean() >= 0.5) for name in np.unique(own.names).tolist()}

    @cached_property
    def background(self) -> tuple[Floats, Bools, Floats]:
        """Those rows' directions from the centre of all, whether something stands out in each, and that centre."""
        own, centre = self[self.is_background], self.embeddings.mean(0)
        return unit(own.embeddings - centre), own.calling, centre

    def labels(self, classes: Sequence[str]) -> Ints:
        """A known row's place in `classes`; -1 - n for a row of `unknown_names[n]`."""
        labels = np.empty(len(self), int)
        names, numbers = np.unique(self.names[self.known], return_inverse=True)
        labels[self.known] = np.array([classes.index(name) for name in names], int)[numbers]
        labels[~self.known] = -1 - np.unique(self.names[~self.known], return_inverse=True)[1]
        return labels

    def sample(self, limit: int, rng: np.random.Generator) -> Ints:
        """At most `limit` rows, taken from the labels in turn so that rare ones are kept whole."""
        order = rng.permutation(len(self))
        turns = np.empty(len(self), int)
        for name in np.unique(self.names):
            rows = order[self.names[order] == name]
            turns[rows] = np.arange(len(rows))
        return np.sort(np.argsort(turns, kind="stable")[: max(limit, len(np.unique(self.names)))])

    def pack(self) -> tuple[dict[str, NDArray[Any]], dict[str, list[str]]]:
        """As arrays and JSON. Embeddings take a byte a dimension, which changes no cue by more than rounding."""
        low = self.embeddings.min(0)
        step = np.maximum(self.embeddings.max(0) - low, 1e-12) / 255
        arrays = {"levels": np.round((self.embeddings - low) / step).astype(np.uint8), "low": low, "step": step}
        arrays |= {"profiles": self.profiles, "known": self.known, "varied": self.varied, "calling": self.calling}
        texts = {}
        for name in ("names", "recordings"):
            values, arrays[name] = np.unique(getattr(self, name), return_inverse=True)
            texts[name] = values.tolist()
        return arrays, texts

    @classmethod
    def unpack(cls, arrays: dict[str, NDArray[Any]], texts: dict[str, list[str]]) -> "Examples":
        names, recordings = (np.array(texts[name])[arrays[name]] for name in ("names", "recordings"))
        embeddings = arrays["levels"] * arrays["step"] + arrays["low"]
        no_clip, no_offset = np.full(len(names), -1), np.zeros(len(names))
        profiles, known, varied = arrays["profiles"], arrays["known"], arrays["varied"]
        calling = arrays.get("calling", ~is_steady(profiles))  # bundle format 1 has only the profiles to tell by
        return cls(embeddings, profiles, names, known, recordings, varied, no_clip, no_offset, calling)
