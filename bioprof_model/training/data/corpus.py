"""What a data folder says about each recording: by the folder that it is in, and by the tables that name it."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from bioprof_model.audio import PROPRIETARY_SUFFIXES, SUFFIXES
from bioprof_model.errors import BioprofError
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import BACKGROUND, UNKNOWN, folder_label, folder_labels
from bioprof_model.support.files import printable
from bioprof_model.support.tables import counted
from bioprof_model.training.data import annotations
from bioprof_model.training.data.matching import Matches, duration_s, match

MIN_RECORDINGS = 3
_CLIP_S = 20
"""A folder of files that are longer than this looks more like a site's than a class's."""
_SIDES = {f"{side}{site}": side == "known" for side in ("known", UNKNOWN) for site in ("", "s1", "s2")}
_CONVENTIONS = {"noise": BACKGROUND, "silence": BACKGROUND, "other": UNKNOWN}
_NEGATIVE = ("negative", "negatives")
_PLACE = re.compile(r"(?i)\d|site|audio|record|data|station|plot|wav")
_EXAMPLES_NAMED = 3


@dataclass(frozen=True, slots=True)
class Mark:
    """Something said about a span of a recording; by default, about all of it."""

    label: str
    """Empty for a sound that nobody named; or, with `present` false, for every class."""
    start_s: float = 0
    end_s: float = math.inf
    present: bool = True
    known: bool = True
    """False for an example of what should be reported as unknown."""


@dataclass(frozen=True, slots=True)
class LabelledFile:
    path: Path
    marks: tuple[Mark, ...]
    complete: bool = True
    """Whether its unmarked audio holds none of the classes."""
    recording: str = ""
    """Files that share this stay on the same side of a split."""
    span_s: tuple[float, float] | None = None
    """If only this excerpt is to be heard."""
    heard: HeardWindows | None = field(default=None, compare=False)
    """If its audio isn't at hand, and this stands for it. `path` is then only a name."""

    @property
    def is_clip(self) -> bool:
        """Whether it is labelled as a whole, with no times."""
        return bool(self.marks) and all(mark.end_s == math.inf for mark in self.marks)


@dataclass
class Corpus:
    files: list[LabelledFile] = field(default_factory=list)
    tables: int = 0
    notes: list[str] = field(default_factory=list)
    """Whatever was passed over or assumed."""

    def account(self) -> list[str]:
        """What was found, by label, for the start of a run."""
        marks, recordings = Counter[tuple[str, str]](), defaultdict(set)
        for file in self.files:
            for mark in file.marks:
                name = mark.label or "(no label)" if mark.present else f"not {mark.label or 'any class'}"
                name += " (unknown)" * (not mark.known and name != UNKNOWN)
                marks[name, "clip" if mark.end_s == math.inf else "mark"] += 1
                recordings[name].add(file.recording)
        lines = [f"Found {counted(len(self.files), 'labelled audio file')} and {counted(self.tables, 'table')}."]
        width = max(map(len, recordings), default=0)
        for name in sorted(recordings, key=str.casefold):
            counts = ", ".join(counted(marks[name, kind], kind) for kind in ("clip", "mark") if marks[name, kind])
            lines.append(f"  {name:<{width}}  {counts}, from {counted(len(recordings[name]), 'recording')}")
        return lines + [f"{note}." for note in self.notes]


def read_corpus(folder: Path, examples_only: bool = False) -> Corpus:
    """With `examples_only`, tables say nothing about the audio between their marks."""
    if not folder.is_dir():
        raise BioprofError(f"{folder} is not a folder; give the one that holds your clips or annotated recordings")
    corpus, (homes, tables, others) = Corpus(), _survey(folder)
    matches = match(tables, (path for paths in homes.values() for path in paths))
    corpus.tables, corpus.notes = len(tables), matches.notes
    reader = _Reader(folder, homes, matches, examples_only)
    corpus.files = _with_recordings(sorted(reader.files(), key=lambda file: file.path))
    for what, paths in (reader.passed_over | {"neither audio nor a table of annotations": others}).items():
        if paths:
            names = ", ".join(printable(path.relative_to(folder)) for path in paths[:_EXAMPLES_NAMED])
            corpus.notes.append(f"Not used, as {what}: {names}" + f", {len(paths)} in all" * bool(paths[3:]))
    corpus.notes += reader.assumptions(corpus.files)
    if not any(file.marks for file in corpus.files):
        why = "".join(f" ({note})" for note in corpus.notes[:1])
        raise BioprofError(f"{folder} has no labelled audio{why}; put clips in <label>/, or tables with recordings")
    _check_labels(corpus.files)
    return corpus


def _survey(folder: Path) -> tuple[dict[Path, list[Path]], list[annotations.Table], list[Path]]:
    """The recordings, by the folder that could label them; the tables; and the other files."""
    homes: dict[Path, list[Path]] = defaultdict(list)
    tables, others = list[annotations.Table](), list[Path]()
    for parent, names in _walk(folder):
        parts = parent.relative_to(folder).parts
        home = folder.joinpath(*parts[: 2 if parts and parts[0].lower() in _SIDES else 1])
        for path in (parent / name for name in names):
            if path.suffix.lower() in SUFFIXES | PROPRIETARY_SUFFIXES:
                homes[home].append(path)
            elif path.suffix.lower() in annotations.SUFFIXES and (table := annotations.read_table(path)):
                tables.append(table)
            else:
                others.append(path)
        if len(parts) == 2 and parts[0].lower() in _SIDES:
            homes.setdefault(home, [])
    return homes, tables, others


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


class _Reader:
    def __init__(self, folder: Path, homes: dict[Path, list[Path]], matches: Matches, examples_only: bool) -> None:
        self._folder, self._homes, self._matches, self._examples_only = folder, homes, matches, examples_only
        self._has_known_side = any(self._side(home) for home in homes)
        self._marked = {mark.label.casefold() for marks in matches.marks.values() for _, mark in marks} - {""}
        self._has_named_marks = any(map(self._is_named_by_a_person, matches.marks))
        self._by_model, self._without_rows = 0, 0
        self.passed_over: dict[str, list[Path]] = defaultdict(list)

    def files(self) -> Iterator[LabelledFile]:
        for home, paths in self._homes.items():
            if not paths:
                raise BioprofError(f"the class folder {home} has no audio; add clips or remove the folder")
            said = self._said_by(home) if self._is_class_folder(home) else ()
            yield from filter(None, (self._file(path, said, self._side(home)) for path in paths))

    def assumptions(self, files: list[LabelledFile]) -> list[str]:
        blank = sum(mark.present and not mark.label for file in files for mark in file.marks)
        is_timed = any(not file.is_clip for file in files)
        notes = {
            f"Marks without a label, whose audio is left out: {blank}": blank,
            f"Recordings labelled only by a program's output, mistakes and all: {self._by_model}": self._by_model,
            f"Recordings with no row in the list, which count as empty: {self._without_rows}": self._without_rows,
            "Unmarked audio in an annotated recording counts as none of these classes, and some missed calls do no "
            "harm. If your tables mark only examples, add --examples-only": is_timed and not self._examples_only,
        }
        return [note for note, applies in notes.items() if applies]

    def _side(self, home: Path) -> bool | None:
        """Whether it is under known/ or unknown/, if under either."""
        return _SIDES.get("".join(home.relative_to(self._folder).parts[:1]).lower())

    def _is_named_by_a_person(self, path: Path) -> bool:
        return any(mark.label and not table.by_model for table, mark in self._matches.marks.get(path, ()))

    def _is_class_folder(self, home: Path) -> bool:
        """Whether its name is a label. Otherwise it only holds recordings, as a site's or a day's folder does."""
        paths, depth = self._homes[home], len(home.relative_to(self._folder).parts)
        if self._side(home) is not None:
            return depth == 2 or not self._side(home)
        if not depth or self._has_known_side:
            return False
        name = folder_label(home).casefold()
        if name in {*self._marked, *_CONVENTIONS, *_NEGATIVE, BACKGROUND} or name.startswith("-"):
            return True
        named = sum(map(self._is_named_by_a_person, paths))
        tables = [self._matches.tables.get(path, []) for path in paths]
        is_models = all(tables) and all(table.by_model for own in tables for table in own)
        is_outlined = not named and any(self._matches.marks.get(path) for path in paths) and not is_models
        if is_outlined or not (self._has_named_marks or is_models):
            return True
        is_short = median(map(duration_s, paths[:: 1 + len(paths) // 20])) <= _CLIP_S
        if is_models and not is_short and len(self._homes) > 1 and not _PLACE.search(name):
            raise BioprofError(
                f"{home} holds a program's results, and its name could be a label or a place; move class folders "
                f"into {self._folder}/known/, or put 'site' in the name of a place's folder"
            )
        is_listed = bool(self._matches.listed_under & {path.parent for path in paths})
        return is_short and 2 * named < len(paths) and not is_listed and not _PLACE.search(name)

    def _said_by(self, home: Path) -> tuple[Mark, ...]:
        """Under known/ and unknown/, a folder's name is taken as it is. Elsewhere BirdNET-Analyzer's customs apply."""
        side = self._side(home)
        if side is not None:
            label = folder_label(home) if home.parent != self._folder else UNKNOWN
            return (Mark(label, known=side and label != UNKNOWN),)
        marks = []
        for label, present in folder_labels(home):
            label = _CONVENTIONS.get(label.lower(), label)
            is_negative = label.lower() in _NEGATIVE
            marks.append(
                Mark("", present=False) if is_negative else Mark(label, 0, math.inf, present, label != UNKNOWN)
            )
        return tuple(marks)

    def _file(self, path: Path, said: tuple[Mark, ...], side: bool | None) -> LabelledFile | None:
        tables = self._matches.tables.get(path, [])
        by_people = [table for table in tables if not table.by_model]
        if overruled := [table.path for table in tables if table.by_model and (said or by_people)]:
            self.passed_over["a program's output, where a person has given a label"] += overruled
        use_model = bool(tables and not said and not by_people)
        self._by_model += use_model
        marks = dict[Mark, None]()
        for table, own in self._matches.marks.get(path, ()):
            if table.by_model != use_model:
                continue
            if own.start_s >= duration_s(path):
                raise BioprofError(
                    f"{table.path} line {own.line} starts after {path.name} ends, at {duration_s(path):.1f} s; "
                    "correct it"
                )
            label = _CONVENTIONS.get(own.label.lower(), own.label)
            meanings = (Mark(label, known=side is not False and label != UNKNOWN),) if label or not said else said
            marks |= dict.fromkeys(replace(mark, start_s=own.start_s, end_s=own.end_s) for mark in meanings)
        if marks:
            # Boxes around what is not the bird say nothing about the rest of their recording.
            return LabelledFile(path, tuple(marks), not self._examples_only and any(mark.present for mark in marks))
        if said:
            return LabelledFile(path, said)
        is_listed = not self._matches.listed_under.isdisjoint(path.parents)
        if (tables or is_listed) and not self._examples_only:
            self._without_rows += not tables
            return LabelledFile(path, ())
        if side or not self._matches.tables:
            raise BioprofError(f"{path} has no label; move it into a label's folder, or put its table beside it")
        self.passed_over["audio without a label or a mark"].append(path)
        return None


def _with_recordings(files: list[LabelledFile]) -> list[LabelledFile]:
    """A clip's recording is its name up to the last underscore, unless its label's clips are merely numbered."""

    def by_name(file: LabelledFile) -> str:
        return printable((file.is_clip and file.path.stem.rpartition("_")[0]) or file.path.stem)

    names = defaultdict(set)
    for file in files:
        names[file.is_clip and file.marks].add(by_name(file))
    return [
        replace(file, recording=by_name(file))
        if len(names[file.is_clip and file.marks]) >= MIN_RECORDINGS or re.search(r"\d{3}", by_name(file))
        else replace(file, recording=printable(Path(*file.path.parts[-2:])))
        for file in files
    ]


def _check_labels(files: list[LabelledFile]) -> None:
    first: dict[str, tuple[Mark, Path]] = {}
    for mark, path in ((mark, file.path) for file in files for mark in file.marks if mark.label):
        other, other_path = first.setdefault(mark.label.casefold(), (mark, path))
        if other.known != mark.known:
            raise BioprofError(
                f"'{mark.label}' is both known and unknown ({other_path} and {path}); keep it on one side"
            )
        if other.label != mark.label:
            raise BioprofError(
                f"'{other.label}' ({other_path}) and '{mark.label}' ({path}) differ only in case; use one"
            )
