"""Reading one table of annotations: Raven's, Audacity's, BirdNET's, or any list of starts, ends and labels."""

import csv
import io
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from bioprof_model.errors import BioprofError
from bioprof_model.labels import tidy_label

SUFFIXES = frozenset({".txt", ".tsv", ".csv"})
MAX_BYTES = 64 << 20
_HEAD_BYTES, _TITLE_LINES = 1 << 16, 30

# Each column's usual headings, the likeliest first, without case, punctuation or a unit of seconds.
_COLUMNS = {
    "start": ("begin time", "start", "start time", "begin", "onset", "onset time", "xmin", "t min", "offset"),
    "end": ("end time", "end", "stop", "stop time", "offset", "offset time", "xmax", "t max"),
    "duration": ("duration", "delta time"),
    "file": ("begin path", "begin file", "file", "filename", "file name", "filepath", "file path", "path", "in file",
             "audio file", "recording"),
    "file offset": ("file offset",),
    "score": ("confidence", "score", "probability"),
}  # fmt: skip
_LABEL_COLUMNS = (
    "annotation", "label", "species", "common name", "scientific name", "species code", "species ebird code",
    "ebird code", "class", "call type",
)  # fmt: skip
_MODELS_NAME = re.compile(r"(?i)(^|\.)(birdnet|bioprof)[._]")
_NO_CALL = ("nocall", "no call")
_UNREADABLE = "\ufffd"

_Rows = list[tuple[int, list[str]]]
"""Each line's number and cells."""


@dataclass(frozen=True, slots=True)
class Annotation:
    start_s: float
    end_s: float
    label: str
    """Empty if it was left blank."""
    line: int
    file: str = ""
    """The recording's path, with forward slashes, in a table that gives one."""


@dataclass(frozen=True)
class Table:
    path: Path
    annotations: list[Annotation]
    files: list[str]
    """All that it names, in order; also those in which nothing was heard."""
    by_model: bool
    """Whether a program wrote it, and not a person."""
    times_accumulate: bool = False
    """Whether times run on from one file to the next, as Raven's do for a sequence of files."""


def read_table(path: Path) -> Table | None:
    """None for text that is no table of annotations, such as a note or a recorder's log."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
    lines = head.replace("\0", "").replace(_UNREADABLE, "").splitlines()[:_TITLE_LINES]
    header = next(((n, mark) for n, line in enumerate(lines, 1) if (mark := _separator_of_header(line))), None)
    is_labels = any(re.match(r'\s*"?\d[\d.,:]*"?\t *"?\d[\d.,:]*"?(\t(?!-?[\d.]+(\t|$))|\s*$)', line) for line in lines)
    is_blank = not head.strip() and path.suffix.lower() == ".txt"  # Audacity's, of a track with no labels
    if not (header or is_labels or is_blank):
        return None
    if path.stat().st_size > MAX_BYTES:
        raise BioprofError(f"{path} is larger than {MAX_BYTES >> 20} MB; split the table")
    if "\0" in head[:8]:
        raise BioprofError(f"{path} is not UTF-8 text; save it as UTF-8")
    text, by_model = path.read_text("utf-8-sig", "replace"), bool(_MODELS_NAME.search(path.name))
    try:
        if not header:
            return _audacity(path, _rows(text, "\t"), by_model)
        return _with_header(path, [row for row in _rows(text, header[1]) if row[0] >= header[0]], by_model)
    except csv.Error as error:
        raise BioprofError(f"{path} can't be read as a table ({error}); export it again") from error


def _separator_of_header(line: str) -> str | None:
    """A header has a start, and a label or a sign of Raven; a recorder's log has neither."""
    separator = max("\t,;", key=line.count)
    headings = set(map(_heading, line.split(separator)))
    has_times = bool(headings & set(_COLUMNS["start"]) and headings & {*_COLUMNS["end"], *_COLUMNS["duration"]})
    has_labels = bool(headings & set(_LABEL_COLUMNS))
    is_list_of_files = has_labels and bool(headings & set(_COLUMNS["file"]))
    return separator if "begin time" in headings or (has_times and has_labels) or is_list_of_files else None


def _heading(cell: str) -> str:
    return re.sub(r" (s|secs?|seconds)$", "", " ".join(re.findall(r"[^\W_]+", cell.lower())))


def _rows(text: str, separator: str) -> _Rows:
    """Of the lines that aren't blank. A line is read alone, so a stray quote can't run on."""
    lines = enumerate(io.StringIO(text), 1)
    rows = ((n, [_tidy(cell) for cell in next(csv.reader([line], delimiter=separator), [])]) for n, line in lines)
    return [(number, cells) for number, cells in rows if any(cells) and not cells[0].startswith("# ")]


def _audacity(path: Path, rows: _Rows, by_model: bool) -> Table:
    found = []
    for line, cells in rows:
        if cells[0] == "\\":  # the frequency range of the label above
            continue
        if len(cells) < 2:
            raise BioprofError(
                f"{path} line {line} is not an Audacity label (start, end and text, separated by tabs); correct it"
            )
        text = "".join(cells[2:3])
        label = text.partition(", ")[2] or text if by_model else text  # BirdNET writes "Genus species, Common name"
        found.append(_annotation(path, line, _seconds(path, line, cells[0]), _seconds(path, line, cells[1]), label))
    return Table(path, [own for own in found if own.label.lower() not in _NO_CALL], [], by_model)


def _with_header(path: Path, rows: _Rows, by_model: bool) -> Table:
    header = list(map(_heading, rows[0][1]))
    body = [(line, cells) for line, cells in rows[1:] if cells != rows[0][1]]
    records = [dict(zip(header, cells, strict=False)) for _, cells in body]
    columns = _columns(path, header, records)
    found, files = dict[tuple[float, float, str, str], Annotation](), dict[str, None]()
    for (line, cells), record in zip(body, records, strict=True):
        if any(cells[len(header) :]):
            raise BioprofError(f"{path} line {line} has more cells than the header; check its separators")
        cell = {role: record.get(heading, "") for role, heading in columns.items()}
        file, label = cell.get("file", "").replace("\\", "/"), cell.get("label", "")
        files[file] = None
        if "start" in cell and (cell["start"] or label):
            start_s, length = _seconds(path, line, cell["start"]), "end" if "end" in cell else "duration"
            end_s = _seconds(path, line, cell[length]) + start_s * (length == "duration")
        else:
            start_s, end_s = 0, math.inf
        own = _annotation(path, line, start_s, end_s, label)
        if file and cell.get("file offset"):
            start_s = _seconds(path, line, cell["file offset"])
            own = replace(own, start_s=start_s, end_s=round(start_s + own.end_s - own.start_s, 6))
        if own.label.lower() not in _NO_CALL and (label or end_s < math.inf):
            # Raven repeats a selection for each of its views.
            found.setdefault((own.start_s, own.end_s, own.label, file), replace(own, file=file))
    named = list(filter(None, files))
    accumulates = columns.get("start") == "begin time" and "file offset" not in columns and len(named) > 1
    is_scored = "score" in columns and any("." in record.get(columns["score"], "") for record in records)
    is_birdnets = is_scored and bool({"common name", "species code"} & set(header))
    return Table(path, list(found.values()), named, by_model or is_birdnets, accumulates)


def _columns(path: Path, header: list[str], records: list[dict[str, str]]) -> dict[str, str]:
    """The heading of each role that the table has. Labels are in the fullest column that may hold them."""
    columns: dict[str, str] = {}
    for role, headings in _COLUMNS.items():
        if heading := next((own for own in headings if own in header and own not in columns.values()), None):
            columns[role] = heading
    if candidates := [heading for heading in _LABEL_COLUMNS if heading in header]:
        columns["label"] = max(candidates, key=lambda heading: sum(bool(own.get(heading)) for own in records))
    if ("start" in columns) != ("end" in columns or "duration" in columns) and "duration" not in columns:
        raise BioprofError(f"{path} lacks a column; it needs both a start and an end, such as `start_s` and `end_s`")
    if repeated := [heading for heading in columns.values() if header.count(heading) > 1]:
        raise BioprofError(f"{path} has two columns called `{repeated[0]}`; remove one")
    return columns


def _annotation(path: Path, line: int, start_s: float, end_s: float, label: str) -> Annotation:
    if end_s < start_s:
        raise BioprofError(f"{path} line {line} ends at {end_s:g}, before its start at {start_s:g}; correct it")
    if _UNREADABLE in label:
        raise BioprofError(f"{path} is not UTF-8 text, as the label on line {line} shows; save it as UTF-8")
    if any(character < " " for character in label):
        raise BioprofError(f"{path} line {line} has a control character in its label {label!r}; type it again")
    return Annotation(start_s, end_s, tidy_label(label), line)


def _seconds(path: Path, line: int, text: str) -> float:
    """Raven and Audacity write the locale's decimal mark, and neither groups thousands."""
    try:
        if 0 <= (value := float(text.replace(",", "."))) < math.inf:
            return value
    except ValueError:
        pass
    raise BioprofError(f"{path} line {line}: '{text}' is not a time in seconds; write it like 12.5")


def _tidy(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split())
