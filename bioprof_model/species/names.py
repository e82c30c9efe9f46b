"""What an encoder's own classes are called, in the user's language."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bioprof_model.encoders import Encoder
from bioprof_model.encoders.base import label_lines
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.support.arrays import Bools

NOISES = (
    "Dog",
    "Engine",
    "Fireworks",
    "Gun",
    "Human non-vocal",
    "Human vocal",
    "Human whistle",
    "Power tools",
    "Siren",
)
"""Classes that are not species. Their labels are these words in lower case, in every language, like the starter's."""
_NOTHING = ("Environmental", "Noise")
_BINOMIAL = re.compile(r"[A-Z][a-z]+( [a-z-]+){1,2}")
_ENGLISH = "en_us"
_ALIASES = {"en": _ENGLISH, "en_gb": "en_uk", "en_ie": "en_uk", "nb": "no", "nn": "no", "id": "in", "pt": "pt_pt"}


@dataclass(frozen=True)
class Names:
    language: str
    scientific: list[str | None]
    """None for a class that has none."""
    labels: list[str]
    """Empty for a class that means background."""
    is_species: Bools
    """Every class is taken for one, but for BirdNET's noises."""

    @cached_property
    def is_noise(self) -> Bools:
        return ~self.is_species & np.array(list(map(bool, self.labels)))


def read_names(encoder: Encoder, language: str | None) -> Names | None:
    """In `language`, else the locale's, else English. None if the encoder has no label files."""
    if not (files := encoder.label_files):
        return None
    if language and not _match(language, files):
        raise UsageError(f"{encoder.title} has no names in '{language}'; choose from: {', '.join(sorted(files))}")
    wishes = [language] if language else [*_locale_languages(), _ENGLISH, "en_uk", *files]
    chosen = next(code for wish in wishes if (code := _match(wish, files)))
    scientific, labels, is_species = list[str | None](), list[str](), list[bool]()
    for first, common in read_labels(files[chosen], encoder.species):
        is_species.append(first not in NOISES and first not in _NOTHING)
        scientific.append(first if is_species[-1] and (common or _BINOMIAL.fullmatch(first)) else None)
        labels.append((common or first) if is_species[-1] else first.lower() * (first in NOISES))
    return Names(chosen, scientific, labels, np.array(is_species))


def read_labels(file: Path, count: int) -> list[tuple[str, str]]:
    """Each class's scientific and common name."""
    lines = list(map(_split, label_lines(file)))
    if len(lines) != count:
        raise BioprofError(f"{file} has {len(lines)} names, and its model has {count}; get it from its makers again")
    return lines


def _split(line: str) -> tuple[str, str]:
    """BirdNET joins the two names with an underscore. A label such as `Car_horn` is one name."""
    first, _, common = line.partition("_")
    return (first, common) if " " in first or first in (*NOISES, *_NOTHING) else (line, "")


def _locale_languages() -> list[str]:
    """In gettext's order of precedence."""
    given = (os.environ.get(name) for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))
    return next(filter(None, given), "").split(":")


def _match(wish: str, files: dict[str, Path]) -> str | None:
    code = re.split(r"[.@]", wish.strip().lower().replace("-", "_"))[0]
    candidates = (name for own in (code, code.partition("_")[0]) for name in (own, _ALIASES.get(own, own)))
    return next((name for name in candidates if name in files), None)
