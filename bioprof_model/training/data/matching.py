"""Finding the recordings that tables are about, wherever both lie in the data folder."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from bioprof_model.audio.decode import open_audio
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.support.files import printable
from bioprof_model.training.data.annotations import Annotation, Table


@dataclass
class Matches:
    marks: dict[Path, list[tuple[Table, Annotation]]] = field(default_factory=lambda: defaultdict(list))
    tables: dict[Path, list[Table]] = field(default_factory=lambda: defaultdict(list))
    """By recording: the tables that name it, with or without marks."""
    listed_under: set[Path] = field(default_factory=set)
    """The folders whose recordings a person's list covers, so that one without rows is empty."""
    notes: list[str] = field(default_factory=list)


def match(tables: Iterable[Table], recordings: Iterable[Path]) -> Matches:
    """A table is about the recordings that its rows name, or else the one whose name its own begins with."""
    index, matches = _Index(recordings), Matches()
    for table in tables:
        own = index.named_like(table.path)
        found = {name: index.find(name, table.path) for name in table.files} | {"": own}
        if len(table.files) == 1 and own:  # the two may have been renamed or copied together
            found[table.files[0]] = own if own.parent == table.path.parent else found[table.files[0]] or own
        if not any(found.values()):
            if table.annotations and not table.by_model:
                raise BioprofError(
                    f"{table.path} is a table of annotations, but no recording here matches its name or its rows; "
                    "name it like its recording (dawn.wav, dawn.txt), add that recording, or move the table away"
                )
            matches.notes.append(f"{printable(table.path)} matches no recording, and isn't used")
            continue
        if lost := [name for name in table.files if not found[name]]:
            matches.notes.append(
                f"{printable(table.path)} names recordings that aren't here: {len(lost)}, such as {lost[0]}"
            )
        paths = dict.fromkeys(filter(None, found.values()))
        for path in paths:
            matches.tables[path].append(table)
        if not own and not table.by_model:
            matches.listed_under |= {table.path.parent, *(path.parent for path in paths)}
        shifts_s = _starts_in_sequence(table, found) if table.times_accumulate else {}
        for annotation in table.annotations:
            if recording := found[annotation.file]:
                shift_s = shifts_s.get(annotation.file, 0)
                times = {"start_s": max(0, annotation.start_s - shift_s), "end_s": annotation.end_s - shift_s}
                matches.marks[recording].append((table, replace(annotation, **times)))  # type: ignore[arg-type]
            elif not annotation.file:
                raise BioprofError(f"{table.path} line {annotation.line} names no recording; add its file's name")
    return matches


@cache
def duration_s(path: Path) -> float:
    try:
        with open_audio(path) as audio:
            return audio.duration_s or math.inf
    except AudioError as error:
        raise BioprofError(f"{path} can't be read ({error}); replace or remove it") from error


def _starts_in_sequence(table: Table, found: dict[str, Path | None]) -> dict[str, float]:
    """Where each file begins on the table's clock. Tables that were pasted together have a clock for each file."""
    first_s: dict[str, float] = {}
    last_s: dict[str, float] = {}
    for own in sorted(table.annotations, key=lambda annotation: annotation.start_s):
        first_s.setdefault(own.file, own.start_s)
        last_s[own.file] = own.start_s
    lengths_s = {name: duration_s(path) for name in first_s if (path := found[name])}
    if all(last_s[name] < length_s for name, length_s in lengths_s.items()):
        return {}
    starts_s, clock_s = {}, 0.0
    for name in first_s:
        if name not in lengths_s or not clock_s - 0.01 <= first_s[name] <= last_s[name] < clock_s + lengths_s[name]:
            raise BioprofError(
                f"{table.path} counts time across several files, and where {name} begins can't be worked out; "
                "in Raven, add the measurement `File Offset (s)` and save the table again"
            )
        starts_s[name], clock_s = clock_s, clock_s + lengths_s[name]
    return starts_s


class _Index:
    def __init__(self, recordings: Iterable[Path]) -> None:
        self._by_name, self._by_stem = defaultdict(list), defaultdict(list)
        self._by_folder: dict[tuple[Path, str], Path] = {}
        for path in recordings:
            self._by_name[_plain(path.name)].append(path)
            self._by_stem[_plain(path.stem)].append(path)
            self._by_folder.setdefault((path.parent, _plain(path.stem)), path)
            self._by_folder[path.parent, _plain(path.name)] = path

    def named_like(self, table: Path) -> Path | None:
        """`dawn.wav` for `dawn.Table.1.selections.txt` or `dawn_labels.txt`, but not for `dawn_2.txt`."""
        name = _plain(table.name)
        ends = [mark.start() for mark in re.finditer(r"\.|[ _-]+(?=[^\W\d_])", name)]
        stems = [name[:end] for end in reversed(ends)]
        in_same_folder = (self._by_folder.get((table.parent, stem)) for stem in stems)
        return next(filter(None, in_same_folder), None) or next(
            filter(None, (self.find(own, table) for own in stems)), None
        )

    def find(self, written: str, table: Path) -> Path | None:
        """By its name, or by its stem if it has since been converted. Of several, the one whose folders agree most."""
        wanted = PurePosixPath(_plain(written))
        if len(wanted.parts) == 1 and (in_same_folder := self._by_folder.get((table.parent, wanted.name))):
            return in_same_folder
        paths = self._by_name.get(wanted.name) or self._by_stem.get(wanted.name) or self._by_stem.get(wanted.stem, [])
        if len(paths) < 2:
            return next(iter(paths), None)
        folders = list(map(_plain, table.parent.parts))

        def agreement(path: Path) -> tuple[int, ...]:
            own = list(map(_plain, path.parent.parts))
            return _shared(own[::-1], wanted.parts[-2::-1]), _shared(own, folders), _shared(own[::-1], folders[::-1])

        best, second = sorted(paths, key=agreement, reverse=True)[:2]
        if agreement(best) == agreement(second):
            raise BioprofError(f"{table} could be about {best} or {second}; put it beside its recording")
        return best


def _shared(one: Iterable[str], other: Iterable[str]) -> int:
    """How many items agree before the first that doesn't."""
    pairs = list(zip(one, other, strict=False))
    return next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name)).lower()
