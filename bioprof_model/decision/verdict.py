"""What is decided about a window. docs/python-api.md describes the fields."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from bioprof_model.support.arrays import Floats

Kind: TypeAlias = Literal["known", "unknown", "background"]


@dataclass(frozen=True, slots=True)
class Detection:
    """One class in one window."""

    label: str
    scientific_name: str | None
    score: float
    """From 0 to 1; `knownness` is its logit."""
    knownness: float
    threshold: float
    offset_s: float
    duration_s: float
    embedding: Floats = field(repr=False, compare=False)
    """Of the views in which it was heard."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """Something in a window that no class explains."""

    nearest: str
    knownness: float
    threshold: float
    offset_s: float
    duration_s: float
    embedding: Floats = field(repr=False, compare=False)
    suggestion: str | None = None
    """BirdNET's own answer for its views, whether or not that species is expected here."""
    suggestion_scientific_name: str | None = None
    suggestion_score: float | None = None


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    nearest: str
    """The surest detection's class, else the most similar class."""
    knownness: float
    threshold: float
    also: str | None
    """The second detection's class."""
    offset_s: float
    duration_s: float
    channel: int
    level_db: float
    embedding: Floats = field(repr=False, compare=False)
    detections: list[Detection] = field(default_factory=list, hash=False)
    """The surest first."""
    unknowns: list[Unknown] = field(default_factory=list, hash=False)

    @property
    def label(self) -> str | None:
        return self.nearest if self.kind == "known" else None
