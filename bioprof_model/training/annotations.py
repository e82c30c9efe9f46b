"""Raven selection tables and Audacity label tracks."""

import csv
import io
import math
from dataclasses import dataclass
from pathlib import Path

from bioprof_model.errors import BioprofError

MAX_BYTES = 64 << 20
_LABEL_COLUMNS = ("annotation", "label", "species", "species code", "common name", "class", "call type")
_BEGIN, _END = "begin time (s)", "end time (s)"


@dataclass(frozen=True)
class Annotation:
    start_s: float
    end_s: float
    label: str
    line: int
    file: str = ""
    """The recording's name, in a table that gives one."""


def read_annotations(path: Path) -> list[Annotation]:
    if path.stat().st_size > MAX_BYTES:
        raise BioprofError(f"{path} is larger than {MAX_BYTES >> 20} MB; split the table")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BioprofError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    header_at = next((n for n, line in enumerate(text.split("\n")) if _BEGIN in _tidy(line).lower()), None)
    try:
        if header_at is None:
            return _audacity(path, _rows(text, "\t"))
        header = text.split("\n", header_at + 1)[header_at]
        return _raven(path, [row for row in _rows(text, max("\t,;", key=header.count)) if row[0] > header_at])
    except csv.Error as error:
        raise BioprofError(f"{path} can't be read as a table ({error}); export it again") from error


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """(line number, cells) of each line that isn't blank. A line is read alone, so a stray quote can't run on."""
    lines = enumerate(io.StringIO(text), 1)
    rows = ((n, [_tidy(cell) for cell in next(csv.reader([line], delimiter=separator), [])]) for n, line in lines)
    return [(number, cells) for number, cells in rows if any(cells) and not cells[0].startswith("# ")]


def _audacity(path: Path, rows: list[tuple[int, list[str]]]) -> list[Annotation]:
    found = []
    for line, cells in rows:
        if cells[0] == "\\":  # the frequency range of the label above
            continue
        if len(cells) < 3:
            raise BioprofError(
                f"{path} line {line} is not an Audacity label (start, end and text, separated by tabs), "
                "and no line is a Raven header with `Begin Time (s)`; correct it, or move the file away"
            )
        found.append(_annotation(path, line, cells[0], cells[1], cells[2]))
    return found


def _raven(path: Path, rows: list[tuple[int, list[str]]]) -> list[Annotation]:
    header = [cell.lower() for cell in rows[0][1]]
    body = [(line, cells) for line, cells in rows[1:] if cells != rows[0][1]]
    records = [(line, dict(zip(header, cells, strict=False))) for line, cells in body]
    present = [name for name in _LABEL_COLUMNS if name in header]
    column = next((name for name in present if any(record.get(name) for _, record in records)), None)
    if _BEGIN not in header or _END not in header or (records and not column):
        needs = "`Begin Time (s)`, `End Time (s)` and labels under `Annotation`, `Label` or `Species`"
        raise BioprofError(f"{path} lacks a column; a Raven table needs {needs}")
    if repeated := [name for name in (_BEGIN, _END, column) if name and header.count(name) > 1]:
        raise BioprofError(f"{path} has two columns called `{repeated[0]}`; remove one")
    found: dict[tuple[float, float, str, str], Annotation] = {}
    for (line, record), (_, cells) in zip(records, body, strict=True):
        if any(cells[len(header) :]):
            raise BioprofError(f"{path} line {line} has more cells than the header; check its separators")
        span = _annotation(path, line, record.get(_BEGIN, ""), record.get(_END, ""), record.get(column or "", ""))
        file = (record.get("begin file") or record.get("begin path", "")).replace("\\", "/").rpartition("/")[2]
        # Over several files, times accumulate and the offset says where in its own file a selection is.
        offset = record.get("file offset (s)") if file else None
        start = _seconds(path, line, offset) if offset else span.start_s
        if span.label.lower() != "nocall":  # Raven repeats a selection for each view
            end = round(start + span.end_s - span.start_s, 6)
            found.setdefault((start, end, span.label, file), Annotation(start, end, span.label, line, file))
    return list(found.values())


def _annotation(path: Path, line: int, start: str, end: str, label: str) -> Annotation:
    annotation = Annotation(_seconds(path, line, start), _seconds(path, line, end), label, line)
    if annotation.end_s < annotation.start_s:
        raise BioprofError(f"{path} line {line} ends at {end}, before its start at {start}; correct it")
    if not label:
        raise BioprofError(f"{path} line {line} has no label; name the sound or remove the line")
    if any(character < " " for character in label):
        raise BioprofError(f"{path} line {line} has a control character in its label {label!r}; type it again")
    return annotation


def _seconds(path: Path, line: int, text: str) -> float:
    """Both programs write the locale's decimal mark, and neither groups thousands."""
    try:
        if 0 <= (value := float(text.replace(",", "."))) < math.inf:
            return value
    except ValueError:
        pass
    raise BioprofError(f"{path} line {line}: '{text}' is not a time in seconds; write it like 12.5")


def _tidy(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split())
