"""Labelled windows: what each method learns from, and what its bundles remember.

`Examples` are whole windows with one label each, as published. `Labelled` says what is known about each view.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioprof_model.audio.profile import is_steady
from bioprof_model.heard import HeardWindows, Layout
from bioprof_model.labels import BACKGROUND
from bioprof_model.support.arrays import Bools, Floats, Ints, unit

PRESENT, ABSENT, UNSAID, REJECTED = 1, 0, -1, -2
"""What is known of a label in a view. An absence may be a missed mark; a rejection is a person's own word."""
MADE_UP = "(made-up calls)"
"""The label of synthetic outliers."""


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
    """Whether the row is an altered copy, made by `training.data.augment`."""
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


@dataclass(frozen=True)
class Labelled:
    """One row a window."""

    labels: tuple[str, ...]
    heard: HeardWindows
    context: Floats
    """What `decision.context_logits` gave within its recording."""
    marks: NDArray[np.int8]
    """[windows, views, labels + 1]. The last column holds for any other label."""
    recordings: NDArray[np.str_]
    stretches: NDArray[np.str_]
    """Some seconds of one file, for splitting a label that has too few recordings. A copy has its original's."""
    varied: Bools
    """Whether it was altered or made up. Those are learnt from, and left out of every figure."""
    from_clip: Bools
    """Whether it is from a clip that was picked as an example, and not from a recording that was annotated whole."""
    weights: Floats
    """How many windows it stands for."""
    files: Ints
    """Its place in the list of files that it came from, or -1."""

    def __len__(self) -> int:
        return len(self.heard)

    def __getitem__(self, rows: Bools | Ints) -> "Labelled":
        return Labelled(self.labels, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    @classmethod
    def join(cls, parts: Sequence["Labelled"]) -> "Labelled":
        labels = tuple(sorted({label for part in parts for label in part.labels}))
        parts = [part.with_labels(labels) for part in parts]
        columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)[2:])
        return cls(labels, HeardWindows.join([part.heard for part in parts]), *columns)

    def with_labels(self, labels: Sequence[str]) -> "Labelled":
        if tuple(labels) == self.labels:
            return self
        places = {label: place for place, label in enumerate(self.labels)}
        columns = [*(places.get(label, -1) for label in labels), -1]
        return replace(self, labels=tuple(labels), marks=self.marks[:, :, columns])

    def marks_of(self, labels: Sequence[str]) -> NDArray[np.int8]:
        """[windows, views, len(labels)]"""
        return self.with_labels(labels).marks[:, :, :-1]

    def holds(self, labels: Sequence[str]) -> Bools:
        """[windows, len(labels)]: whether each is present in any view."""
        return (self.marks_of(labels) == PRESENT).any(1)

    def others(self, classes: Sequence[str]) -> list[str]:
        """The labels that aren't among `classes`, and so are examples of the unknown."""
        return [label for label in self.labels if label not in classes and label != BACKGROUND]

    @property
    def is_empty(self) -> Bools:
        """By window: whether it is known to hold nothing but background."""
        return (self.with_labels(self.others(())).marks == ABSENT).all((1, 2))

    def pack(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """As arrays and JSON. An embedding keeps the high byte of each value, which changes no score noticeably."""
        records = self.heard.records
        arrays = {f"heard.{name}": records[name] for name in records.dtype.names or () if name != "low"}
        arrays |= {"context": self.context.astype(np.float16), "marks": self.marks, "varied": self.varied}
        arrays |= {"from_clip": self.from_clip, "weights": self.weights.astype(np.float32)}
        texts: dict[str, Any] = {"labels": list(self.labels), "layout": list(self.heard.layout)}
        for name in ("recordings", "stretches"):
            values, places = np.unique(getattr(self, name), return_inverse=True)
            texts[name], arrays[name] = values.tolist(), places.astype(np.int32)
        return arrays, texts

    @classmethod
    def unpack(cls, arrays: dict[str, NDArray[Any]], texts: dict[str, Any]) -> "Labelled":
        heard = HeardWindows.blank(Layout(*texts["layout"]), len(arrays["marks"]))
        for name in heard.records.dtype.names or ():
            heard.records[name] = 0x88 if name == "low" else arrays[f"heard.{name}"]
        recordings, stretches = (np.array(texts[name])[arrays[name]] for name in ("recordings", "stretches"))
        rest = arrays["varied"], arrays["from_clip"], arrays["weights"], np.full(len(heard), -1)
        return cls(tuple(texts["labels"]), heard, arrays["context"], arrays["marks"], recordings, stretches, *rest)
