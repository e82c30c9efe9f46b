"""From the tables beside long recordings to clips."""

import math
from collections.abc import Iterator
from pathlib import Path

from bioprof_model.audio import WINDOW_S
from bioprof_model.audio.decode import open_audio
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.files import printable
from bioprof_model.labels import UNKNOWN, tidy_label
from bioprof_model.training.annotations import Annotation, read_annotations
from bioprof_model.training.clip import Clip

TABLE_SUFFIXES = (".txt", ".tsv", ".csv")


def match_tables(recordings: list[Path], tables: list[Path]) -> dict[Path, tuple[Path, list[Annotation]]]:
    """A table belongs to the recording whose name it starts with, up to a dot, or to those that its rows name."""
    by_name = {printable(name).lower(): path for path in recordings for name in (path.stem, path.name)}
    found: dict[Path, tuple[Path, list[Annotation]]] = {}
    for table in tables:
        parts = printable(table.name).lower().removesuffix("_labels.txt").split(".")
        own = next((by_name[name] for n in range(len(parts), 0, -1) if (name := ".".join(parts[:n])) in by_name), None)
        if own is None and ".selections." not in table.name.lower():
            continue
        annotations = read_annotations(table)
        one_file = len({annotation.file for annotation in annotations}) == 1
        if own:
            found.setdefault(own, (table, []))
        for annotation in annotations:
            path = by_name.get(annotation.file.lower(), own if one_file else None)
            if path is None:
                raise BioprofError(
                    f"{table} line {annotation.line}: its recording is not beside the table; put it there"
                )
            found.setdefault(path, (table, []))[1].append(annotation)
    return found


def marked_clips(path: Path, table: Path, annotations: list[Annotation], known: bool) -> Iterator[Clip]:
    """Each annotation with the real audio around it, up to 8 s, stopping short of any other label."""
    try:
        with open_audio(path) as audio:
            duration_s = audio.duration_s or math.inf
    except AudioError as error:
        raise BioprofError(f"{path} can't be read ({error}); replace or remove it") from error
    marks = sorted({(mark.start_s, mark.end_s, tidy_label(mark.label)): mark.line for mark in annotations}.items())
    ends: dict[str, float] = {}
    for place, ((start, end, label), line) in enumerate(marks):
        if start >= duration_s:
            raise BioprofError(f"{table} line {line} starts after {path.name} ends, at {duration_s:.1f} s; correct it")
        end = min(end, duration_s, start + 24 * 3600)
        earliest = min(start, max([0, *(time for other, time in ends.items() if other != label)]))
        latest = duration_s
        for later in range(place + 1, len(marks)):
            later_start, _, other = marks[later][0]
            if other != label or later_start > end + WINDOW_S:
                latest = max(end, min(latest, later_start))
                break
        ends[label] = max(end, ends.get(label, 0))
        pieces = max(1, math.ceil((end - start) / WINDOW_S))
        for piece in range(pieces):
            middle = start + (end - start) * (piece + 0.5) / pieces
            first = max(earliest, min(middle - WINDOW_S / 2, latest - WINDOW_S))
            span = round(first, 3), round(min(first + WINDOW_S, max(latest, first + 0.1)), 3)
            yield Clip(path, label, known and label != UNKNOWN, span)
