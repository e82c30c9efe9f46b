"""Finding labelled clips: in folders named for their labels, and in annotated recordings."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bioprof_model.audio import SUFFIXES
from bioprof_model.errors import BioprofError
from bioprof_model.files import printable
from bioprof_model.labels import UNKNOWN, folder_label
from bioprof_model.training.clip import Clip
from bioprof_model.training.marks import TABLE_SUFFIXES, marked_clips, match_tables

MIN_RECORDINGS = 3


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
        annotated = match_tables(recordings, [parent / name for name in files if name.lower().endswith(TABLE_SUFFIXES)])
        for path, (table, annotations) in annotated.items():
            clips += marked_clips(path, table, annotations, known=side is not False)
        # A table with no marks says that a recording has no calls, unless its folder gives it a label.
        plain = [path for path in recordings if path not in annotated or (is_labelled and not annotated[path][1])]
        if is_labelled:
            home = folder.joinpath(*parts[:depth])
            label_folders[home] = label_folders.get(home, 0) + len(recordings)
            label = folder_label(home)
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


def _check_labels(clips: list[Clip]) -> None:
    first: dict[str, Clip] = {}
    for clip in clips:
        other = first.setdefault(clip.label.casefold(), clip)
        if other.known != clip.known:
            raise BioprofError(f"'{clip.label}' is both known and unknown ({other} and {clip}); keep it on one side")
        if other.label != clip.label:
            raise BioprofError(f"'{other.label}' ({other}) and '{clip.label}' ({clip}) differ only in case; use one")
