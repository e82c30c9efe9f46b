"""The published method's unit of data: a clip with one label."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bioprof_model.audio import WINDOW_S
from bioprof_model.labels import UNKNOWN
from bioprof_model.support.files import printable
from bioprof_model.training.data.corpus import LabelledFile, Mark
from bioprof_model.training.data.matching import duration_s


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path
    label: str = ""
    known: bool = True
    span_s: tuple[float, float] | None = None
    """The part of an annotated recording, at most 8 s; None for a whole file."""
    recording: str = ""

    def __str__(self) -> str:
        return printable(self.path) + (f" at {self.span_s[0]:.1f} s" if self.span_s else "")

    def as_file(self) -> LabelledFile:
        return LabelledFile(self.path, (Mark(self.label, known=self.known),), True, self.recording, self.span_s)


def clips_of(files: Sequence[LabelledFile]) -> list[Clip]:
    """Each file that has one label as a whole, and each mark. What is no class at all is an outlier."""
    clips = []
    for file in files:
        if not file.is_clip:
            clips += sorted(_marked(file), key=lambda clip: clip.span_s or ())
        elif len(file.marks) == 1 and (file.marks[0].present or not file.marks[0].label):
            (mark,) = file.marks
            clips.append(Clip(file.path, mark.label or UNKNOWN, mark.known and mark.present, None, file.recording))
    return clips


def _marked(file: LabelledFile) -> Iterator[Clip]:
    """Each mark with the real audio around it, up to 8 s, stopping short of any other label."""
    length_s = duration_s(file.path)
    named = (mark for mark in file.marks if mark.present == bool(mark.label))
    marks = sorted({(mark.start_s, mark.end_s, mark.label or UNKNOWN, mark.known and mark.present) for mark in named})
    ends: dict[str, float] = defaultdict(float)
    for place, (start, end, label, known) in enumerate(marks):
        end = min(end, length_s, start + 24 * 3600)
        earliest = min(start, max([0, *(time for other, time in ends.items() if other != label)]))
        latest = length_s
        for later in range(place + 1, len(marks)):
            later_start, _, other, _ = marks[later]
            if other != label or later_start > end + WINDOW_S:
                latest = max(end, min(latest, later_start))
                break
        ends[label] = max(end, ends[label])
        pieces = max(1, math.ceil((end - start) / WINDOW_S))
        for piece in range(pieces):
            middle = start + (end - start) * (piece + 0.5) / pieces
            first = max(earliest, min(middle - WINDOW_S / 2, latest - WINDOW_S))
            span = round(first, 3), round(min(first + WINDOW_S, max(latest, first + 0.1)), 3)
            yield Clip(file.path, label, known, span, file.recording)


def as_seen_by(classes: Sequence[str], clips: list[Clip]) -> list[Clip]:
    return [replace(clip, known=clip.label in classes) for clip in clips]
