"""All that a decision depends on besides what was heard: a trained bundle, BirdNET's own classifier, or both."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from bioprof_model.arrays import Floats
from bioprof_model.bundle import Bundle
from bioprof_model.encoders import BirdNET, Encoder, open_encoder
from bioprof_model.encoders.devices import open_runtime
from bioprof_model.encoders.runtime import Device, Precision, Runtime
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.species.expected import Expected, Place, Ranges
from bioprof_model.species.names import Names, read_names

UNTRAINED = "birdnet-2.4"
"""Stands for a bundle's id where there is no bundle."""


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    bundle: Bundle | None
    names: Names | None = None
    """Of the encoder's own classes. Without `ranges`, they serve only as suggestions."""
    ranges: Ranges | None = None
    min_score: float | None = None
    """In place of the bundle's threshold and the default one for species."""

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
    ) -> "Model":
        """With a place or a list of `species`, BirdNET names species, and the bundle may be None."""
        names_species, flag = has_place or species is not None, "--at" if has_place else "--species"
        if names_species and bundle and not bundle.encoder.startswith("birdnet"):
            raise UsageError(
                f"{flag} needs BirdNET, and the bundle was trained with {bundle.encoder.partition(':')[0]}; "
                f"choose one: leave out {flag}, pass --bundle none, or train the bundle again with --encoder birdnet"
            )
        if names_species and encoder and not encoder.startswith("birdnet"):
            raise UsageError(f"{flag} needs BirdNET, not {encoder}; leave out either {flag} or --encoder")
        if not names_species and not bundle:
            raise UsageError("without a bundle, BirdNET names species by place; give --at LAT,LON or --species FILE")
        opened = bundle.open_encoder(encoder) if bundle else open_encoder(encoder or "birdnet")
        names = read_names(opened.weights, language) if isinstance(opened, BirdNET) else None
        if names_species and not names:
            raise BioprofError(
                f"{opened.weights.parent} lacks BirdNET's labels; put them there, or use --encoder birdnet"
            )
        ranges = Ranges(opened.weights, names, species) if names and names_species else None
        return cls(opened, bundle, names, ranges, min_score)

    @property
    def id(self) -> str:
        return self.bundle.id if self.bundle else UNTRAINED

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
        """No coarser a precision than passed the trainer's check, and the activation ranges if that is 8 bits.

        Species have no training clips to check on, and on recorder audio 16 bits cost them more than half a point.
        """
        passed = self.bundle.precision if self.bundle and not self.ranges else "float32"
        ranges = self.bundle.ranges if self.bundle and passed == "8-bit" else None
        return "float32" if passed == "float32" else precision, ranges
