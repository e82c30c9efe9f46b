"""The unit of training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bioprof_model.files import printable


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path
    label: str
    known: bool
    span_s: tuple[float, float] | None = None
    """The part of an annotated recording, at most 8 s; None for a whole file."""
    recording: str = ""

    def __str__(self) -> str:
        return printable(self.path) + (f" at {self.span_s[0]:.1f} s" if self.span_s else "")


def as_seen_by(classes: Sequence[str], clips: list[Clip]) -> list[Clip]:
    return [replace(clip, known=clip.label in classes) for clip in clips]


def as_test(clips: list[Clip]) -> list[tuple[Clip, str]]:
    return [(clip, "test_known" if clip.known else "test_unknown") for clip in clips]
