"""Finding labelled clips: in folders named for their labels, and in annotated recordings."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from bioprof_model.audio import SUFFIXES, WINDOW_S
from bioprof_model.audio.decode import open_audio
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.examples import BACKGROUND
from bioprof_model.files import printable
from bioprof_model.training.annotations import Annotation, read_annotations

UNKNOWN = "unknown"
MIN_RECORDINGS = 3
_TABLE_SUFFIXES = (".txt", ".tsv", ".csv")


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


def read_site(folder: Path) -> list[Clip]:
    """The clips under `known*/<label>/` and `unknown*/<label>/`, or simply `<label>/`, and those that tables mark."""
    if not folder.is_dir():
        raise BioprofError(f"{folder} is not a folder; give the one that holds known/ and unknown/")
    sides = {f"{side}{site}".lower(): side == "known" for side in ("known", UNKNOWN) for site in ("", "S1", "S2")}
    has_known_side = any(sides.get(path.name.lower()) for path in folder.iterdir() if path.is_dir())
    clips: list[Clip] = []
    label_folders: dict[Path, int] = {}
    for parent, files in _walk(folder):
        parts = parent.relative_to(folder).parts
        side = sides.get(parts[0].lower()) if parts else None
        depth = 1 if side is None else 2
        is_labelled = len(parts) >= depth and (side is not None or not has_known_side)
        recordings = [parent / name for name in files if Path(name).suffix.lower() in SUFFIXES]
        annotated = _annotated(recordings, [parent / name for name in files if name.lower().endswith(_TABLE_SUFFIXES)])
        for path, (table, annotations) in annotated.items():
            clips += _marked_clips(path, table, annotations, known=side is not False)
        # A table with no marks says that a recording has no calls, unless its folder gives it a label.
        plain = [path for path in recordings if path not in annotated or (is_labelled and not annotated[path][1])]
        if is_labelled:
            home = folder.joinpath(*parts[:depth])
            label_folders[home] = label_folders.get(home, 0) + len(recordings)
            label = tidy_label(unquote(parts[depth - 1]))
            clips += [Clip(path, label, side is not False and label != UNKNOWN) for path in plain]
        elif side is False:
            clips += [Clip(path, UNKNOWN, False) for path in plain]
        elif plain:
            raise BioprofError(f"{plain[0]} has no label; move it into a label's folder, or put its table beside it")
    if empty := [home for home, count in label_folders.items() if not count]:
        raise BioprofError(f"the class folder {empty[0]} has no audio; add clips or remove the folder")
    if not clips:
        raise BioprofError(f"{folder} has no labelled audio; put clips in {folder}/known/<label>/")
    _check_labels(clips)
    return grouped(sorted(clips, key=lambda clip: (clip.path, clip.span_s or (0, 0))))


def tidy_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", printable(text)).split())
    return label.lower() if label.lower() in (BACKGROUND, UNKNOWN) else label


def label_folder(label: str) -> str:
    """A folder name that is safe on any system, and that `read_site` reads back as `label`."""
    return re.sub(r'[%/\\:*?"<>|]|^[.@_]|\.$', lambda match: f"%{ord(match[0]):02X}", label)


def grouped(clips: list[Clip]) -> list[Clip]:
    """Name each clip's recording: its file name up to the last underscore, if that gives its label enough groups."""
    by_label = defaultdict(list)
    for clip in clips:
        by_label[clip.label].append(clip)
    levels = (
        lambda clip: clip.path.stem if clip.span_s else clip.path.stem.rpartition("_")[0] or clip.path.stem,
        lambda clip: f"{clip.label}/{clip.path.parent.name}/{clip.path.name}",
        lambda clip: f"{clip.path.name}@{int((clip.span_s or [0])[0] // 60)}min",
        lambda clip: f"{clip.label}/{clip.path.name}@{clip.span_s}",
    )
    chosen = {
        label: next((level for level in levels if len(set(map(level, members))) >= MIN_RECORDINGS), levels[-1])
        for label, members in by_label.items()
    }
    return [replace(clip, recording=printable(chosen[clip.label](clip))) for clip in clips]


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, followlinks=True, onerror=fail):
        here = Path(parent).resolve()
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX", "@eaDir")) and not here.is_relative_to((here / name).resolve())
        )
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def _annotated(recordings: list[Path], tables: list[Path]) -> dict[Path, tuple[Path, list[Annotation]]]:
    """A table belongs to the recording whose name it starts with, up to a dot, or to those that its rows name."""
    by_name = {name.lower(): path for path in recordings for name in (path.stem, path.name)}
    found: dict[Path, tuple[Path, list[Annotation]]] = {}
    for table in tables:
        parts = table.name.lower().removesuffix("_labels.txt").split(".")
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


def _marked_clips(path: Path, table: Path, annotations: list[Annotation], known: bool) -> Iterator[Clip]:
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


def _check_labels(clips: list[Clip]) -> None:
    first: dict[str, Clip] = {}
    for clip in clips:
        other = first.setdefault(clip.label.casefold(), clip)
        if other.known != clip.known:
            raise BioprofError(f"'{clip.label}' is both known and unknown ({other} and {clip}); keep it on one side")
        if other.label != clip.label:
            raise BioprofError(f"'{other.label}' ({other}) and '{clip.label}' ({clip}) differ only in case; use one")
