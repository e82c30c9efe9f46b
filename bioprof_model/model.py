"""All that a decision depends on besides what was heard: a trained bundle, the encoder's own classifier, or both."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np

from bioprof_model.bundle import Bundle
from bioprof_model.encoders import BirdNET, Encoder, may_name_species, open_encoder
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.runtimes.base import Device, Precision, Runtime
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.species.expected import Expected, Place, Ranges
from bioprof_model.species.lists import find_species
from bioprof_model.species.names import Names, read_names
from bioprof_model.support.arrays import Bools, Floats, logit

_UNTRAINED_BIRDNET = "birdnet-2.4"
MIN_SCORE = 0.25
"""For the encoder's own species."""


def untrained_id(encoder: Encoder | str | None) -> str:
    """What stands for a bundle's id where there is no bundle. It begins with the encoder's kind and a hyphen."""
    if isinstance(encoder, str) and may_name_species(encoder) and not encoder.startswith(BirdNET.kind):
        encoder = open_encoder(encoder)
    return _UNTRAINED_BIRDNET if isinstance(encoder, BirdNET | str | None) else f"{encoder.kind}-{encoder.id[:8]}"


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    bundle: Bundle | None
    names: Names | None = None
    """Of the encoder's own classes. Without `ranges`, they serve only as suggestions."""
    ranges: Ranges | None = None
    min_score: float | None = None
    """In place of the bundle's thresholds and the default one for species."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The lowest score of single classes or species, by any of their names. These come before `min_score`."""

    @classmethod
    def open(
        cls,
        bundle: Bundle | None,
        encoder: str | None = None,
        *,
        has_place: bool = False,
        species: Path | None = None,
        language: str | None = None,
        min_score: float | None = None,
        thresholds: Mapping[str, float] | None = None,
    ) -> "Model":
        """With a place or a list of `species`, or with no bundle, the encoder's own classifier names species."""
        is_asked, flag = has_place or species is not None, "--at" if has_place else "--species"
        if is_asked and bundle and not may_name_species(bundle.encoder):
            raise UsageError(
                f"{flag} needs BirdNET, and the bundle was trained with {bundle.encoder.partition(':')[0]}; "
                f"choose one: leave out {flag}, pass --bundle none, or train the bundle again with --encoder birdnet"
            )
        if is_asked and encoder and not may_name_species(encoder):
            raise UsageError(f"{flag} needs BirdNET, not {encoder}; leave out either {flag} or --encoder")
        if not is_asked and not bundle and (not may_name_species(encoder) or str(encoder).startswith(BirdNET.kind)):
            raise UsageError("without a bundle, BirdNET names species by place; give --at LAT,LON or --species FILE")
        opened = bundle.open_encoder(encoder) if bundle else open_encoder(encoder or BirdNET.kind)
        names, names_species = read_names(opened, language), is_asked or not bundle
        if names_species and not opened.species:
            cure = f"train a bundle with it (bioprof-train --encoder {opened.spec}), and name no place or species list"
            raise UsageError(f"{opened.title} has no `scores` in its card, so it names no species; {cure}")
        if names_species and not names:
            raise BioprofError(
                f"{opened.weights.parent} lacks BirdNET's labels; put them there, or use --encoder birdnet"
            )
        ranges = Ranges(opened, names, species, has_place) if names and names_species else None
        model = cls(opened, bundle, names, ranges, min_score, thresholds or {})
        model._check_thresholds()
        return model

    @classmethod
    def of(cls, encoder: Encoder, bundle: Bundle | None = None) -> "Model":
        """With the names of the encoder's species, and no place."""
        return cls(encoder, bundle, read_names(encoder, None))

    @property
    def id(self) -> str:
        return self.bundle.id if self.bundle else untrained_id(self.encoder)

    @property
    def names_species(self) -> bool:
        """Whether the encoder's own classifier takes part, by itself or as the start of a trained class."""
        return bool(self.ranges or (self.bundle and (self.bundle.species >= 0).any()))

    @cached_property
    def is_trained(self) -> Bools:
        """By the encoder's own classes: whether the bundle has a detector for it."""
        return np.isin(np.arange(self.encoder.species), self.bundle.species if self.bundle else [])

    @cached_property
    def class_thresholds(self) -> Floats:
        """Logits, by the bundle's classes."""
        assert self.bundle is not None
        thresholds = self.bundle.thresholds.copy()
        if self.min_score:
            thresholds[:] = logit(self.min_score)
        for name, score in self.thresholds.items():
            thresholds[self.classes_called(name)] = logit(score)
        return thresholds

    @cached_property
    def species_thresholds(self) -> Floats:
        """Logits, by the encoder's own classes."""
        thresholds = np.full(self.encoder.species, logit(self.min_score or MIN_SCORE))
        for name, score in self.thresholds.items():
            if (number := self.species_called(name)) >= 0:
                thresholds[number] = logit(score)
        return thresholds

    def species_called(self, name: str) -> int:
        """Its number among the encoder's own classes, or -1."""
        return find_species([name], self.encoder, self.names.language)[0] if self.names else -1

    def classes_called(self, name: str) -> list[int]:
        """The bundle's classes that have this label, or are the species of this name."""
        labels, number = self.bundle.labels if self.bundle else (), self.species_called(name)
        is_same = self.bundle.species == number if self.bundle and number >= 0 else [False] * len(labels)
        return [n for n, label in enumerate(labels) if label.casefold() == name.casefold() or is_same[n]]

    def _check_thresholds(self) -> None:
        for name in self.thresholds:
            if not self.classes_called(name) and self.species_called(name) < 0:
                known = [*(self.bundle.labels if self.bundle else ()), *(self.names.labels if self.names else ())]
                close = difflib.get_close_matches(name, known, 1)
                cure = f"did you mean '{close[0]}'?" if close else "remove it"
                raise UsageError(f"`thresholds` names '{name}', which is no class or species of this model; {cure}")

    def expected(self, place: Place | None, day: date | None) -> Expected | None:
        return self.ranges.expected(place, day) if self.ranges else None

    def species_at(self, place: Place | None) -> dict[str, str | None]:
        """The scientific names of those that are expected there at some time of the year, by their labels."""
        if not (expected := self.expected(place, None)) or not self.names:
            return {}
        return {self.names.labels[n]: self.names.scientific[n] for n in expected.likelihoods.nonzero()[0]}

    def open_runtime(
        self, device: Device = "auto", precision: Precision = "auto", workers: int | None = None
    ) -> Runtime:
        return open_runtime(self.encoder, device, *self.allowed(precision), workers)

    def allowed(self, precision: Precision) -> tuple[Precision, Floats | None]:
        """No coarser a precision than passed the trainer's check, and the activation ranges if that is 8 bits."""
        passed = self.bundle.precision if self.bundle else "16-bit"
        ranges = self.bundle.ranges if self.bundle and passed == "8-bit" else None
        return "float32" if passed == "float32" else precision, ranges
