"""How likely each species is at a place and date."""

import hashlib
import re
import threading
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioprof_model.encoders import BirdNET, Encoder
from bioprof_model.encoders.birdnet_files import range_model
from bioprof_model.errors import BioprofError
from bioprof_model.species.lists import find_species, read_species
from bioprof_model.species.names import Names
from bioprof_model.support.arrays import Floats, Ints

TYPICAL = 0.5
"""The likelihood that neither raises nor lowers a score. Every species of a list has it."""
LEAST = 0.03
"""BirdNET's own limit, under which a species is out of range."""
_WHOLE_YEAR = -1
_DEGREES = r"([NSEW]?)\s*([+-]?\d{1,3}(?:\.\d+)?)\s*°?\s*([NSEW]?)"


class Place(NamedTuple):
    latitude: float
    longitude: float

    def __str__(self) -> str:
        return f"{self.latitude},{self.longitude}"


def parse_place(value: object) -> Place:
    """From `42.48,-76.45`, `42.48 N, 76.45 W` or a pair of numbers."""
    text = str(value).upper().replace("\u2212", "-").strip("()[] ") if not isinstance(value, Place) else str(value)
    if match := re.fullmatch(rf"{_DEGREES}\s*[,;\s]\s*{_DEGREES}", text):
        sides = match[1] + match[3], match[4] + match[6]
        degrees = float(match[2]), float(match[5])
        has_two_signs = any(side and value < 0 for side, value in zip(sides, degrees, strict=True))
        if sides[0] in ("", "N", "S") and sides[1] in ("", "E", "W") and not has_two_signs:
            place = Place(
                *(-value if side in ("S", "W") else value for side, value in zip(sides, degrees, strict=True))
            )
            if abs(place.latitude) <= 90 and abs(place.longitude) <= 180:
                return place
    raise ValueError("give latitude and then longitude, in degrees with a decimal point, such as 42.48,-76.45")


def week_of(day: date | None) -> int:
    """BirdNET's weeks are four to a month."""
    return 4 * (day.month - 1) + min(4, 1 + (day.day - 1) // 7) if day else _WHOLE_YEAR


@dataclass(frozen=True, eq=False)
class Expected:
    likelihoods: Floats
    """By class; 0 for a species that is out of range, and for what is not a species."""

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.likelihoods.astype("<f4").tobytes()).hexdigest()[:16]


class Ranges:
    """Which species to expect: those of a list, else those that BirdNET's range model gives for a place, else all."""

    def __init__(self, encoder: Encoder, names: Names, species: Path | None, has_place: bool) -> None:
        self._encoder, self._names, self._lock = encoder, names, threading.Lock()
        self._in_week = lru_cache(1024)(self._predict)
        self._listed = None
        if species:
            listed = np.isin(np.arange(encoder.species), list(read_species(species, encoder, names.language)))
            self._listed = Expected(TYPICAL * (listed & names.is_species))
        elif not has_place:
            self._listed = Expected(TYPICAL * names.is_species)

    def expected(self, place: Place | None, day: date | None) -> Expected | None:
        """For the whole year if there is no `day`. None if no species are to be named there."""
        return self._listed or (self._in_week(place, week_of(day)) if place else None)

    def _predict(self, place: Place, week: int) -> Expected:
        with self._lock:
            model = self._model
            model.set_tensor(model.get_input_details()[0]["index"], np.array([[*place, week]], np.float32))
            model.invoke()
            likelihoods = model.get_tensor(model.get_output_details()[0]["index"])[0].astype(np.float64).round(4)
        likelihoods = np.append(likelihoods, LEAST)[self._places_in_birdnet]
        return Expected(likelihoods * ((likelihoods >= LEAST) & self._names.is_species))

    @cached_property
    def _birdnet(self) -> BirdNET:
        return self._encoder if isinstance(self._encoder, BirdNET) else BirdNET.open(self._encoder.range_model_at)

    @cached_property
    def _places_in_birdnet(self) -> Ints:
        """By class. A species that the range model lacks has -1, and counts as barely possible anywhere."""
        if self._birdnet is self._encoder:
            return np.arange(BirdNET.species)
        if not self._birdnet.label_files:
            raise BioprofError(
                f"{self._birdnet.weights.parent} lacks BirdNET's labels, which --at needs; put them there"
            )
        names = zip(self._names.scientific, self._names.labels, strict=True)
        both = (find_species([scientific or "", label], self._birdnet, "en_us") for scientific, label in names)
        return np.array([by_science if by_science >= 0 else by_label for by_science, by_label in both])

    @cached_property
    def _model(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        file = range_model(self._birdnet.weights)
        try:  # LiteRT's default delegate would announce itself on standard error
            model = Interpreter(
                str(file), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            )
            model.allocate_tensors()
            if list(model.get_output_details()[0]["shape"]) != [1, BirdNET.species]:
                raise ValueError(file)
        except (ValueError, RuntimeError) as error:
            raise BioprofError(f"{file} is not BirdNET v2.4's range model; get it from its makers again") from error
        return model
