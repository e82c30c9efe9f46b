"""The export formats."""

import csv
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TextIO

from bioprof_daemon.outputs.bouts import Row
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.errors import UsageError
from bioprof_model.files import as_file_name, shortened
from bioprof_model.labels import label_folder
from bioprof_model.tables import as_text, write_csv

EVENT_COLUMNS: dict[str, type] = {
    **dict.fromkeys(
        ("id", "event", "label", "nearest", "scientific_name", "start", "end", "source", "recorder", "file"), str
    ),
    "channel": int,
    "offset_s": float,
    "duration_s": float,
    "windows": int,
    "knownness": float,
    "threshold": float,
    "bundle": str,
    "group": int,
    "reviewed": str,
    "time_source": str,
    "time_flag": str,
    "score": float,
    "suggestion": str,
    "suggestion_score": float,
    **dict.fromkeys(("model_label", "review", "reviewed_by", "reviewed_at"), str),
}
_TIMES = ("start", "end", "hour")
_RAVEN = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin Path", "File Offset (s)", "Annotation", "Knownness", "Start", "Scientific Name", "Score"),
    *("Model Label", "Review"),
)
_RAVEN_EXTRAS = ("file", "offset_s", "label", "knownness", "start", "scientific_name", "score", "model_label", "review")
_MAX_NAME_BYTES = 248
"""Of the 255 that a name may have, this leaves room for a number."""
_ROW_GROUP = 20_000


def to_csv(rows: Iterable[Row], columns: dict[str, type], file: TextIO) -> None:
    write_csv(file, list(columns), ([row[name] for name in columns] for row in rows))


def to_parquet(rows: Iterable[Row], columns: dict[str, type], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    types = {str: pa.string(), int: pa.int64(), float: pa.float64()}
    schema = pa.schema(
        {name: pa.timestamp("ms", "UTC") if name in _TIMES else types[kind] for name, kind in columns.items()}
    )
    source = (row | {name: datetime.fromisoformat(row[name]) for name in _TIMES if name in row} for row in rows)
    with parquet.ParquetWriter(path, schema) as writer:
        while group := list(islice(source, _ROW_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def to_raven(rows: Iterable[Row], file: TextIO) -> None:
    """Over several recordings, times accumulate, as Raven's do for a sequence of files."""
    table, earlier_s, number = csv.writer(file, delimiter="\t", lineterminator="\n"), 0.0, 0
    table.writerow(_RAVEN)
    for _, events in by_recording(rows):
        for event in events:
            begin, number = earlier_s + event["offset_s"], number + 1
            place = (round(begin, 3), round(begin + event["duration_s"], 3), 0.0, min(event["_rate"], SAMPLE_RATE) / 2)
            extras = (event[name] for name in _RAVEN_EXTRAS)
            table.writerow(map(_cell, (number, "Spectrogram 1", event["channel"] or 1, *place, *extras)))
        earlier_s += max(event["_recording_s"], event["offset_s"] + event["duration_s"])


def to_audacity(rows: Iterable[Row], file: TextIO) -> None:
    for place, (_, events) in enumerate(by_recording(rows)):
        if place:
            raise UsageError("Audacity labels belong to one recording; give --out a folder, for a file each")
        times = ((event["offset_s"], event["offset_s"] + event["duration_s"], event["label"]) for event in events)
        file.writelines(f"{start:.6f}\t{end:.6f}\t{_cell(label)}\n" for start, end, label in times)


def by_recording(rows: Iterable[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Each file's first row, and all its rows in order of time. Live audio has no file to annotate."""
    for _, group in groupby((row for row in rows if row["file"]), lambda row: row["_key"]):
        events = sorted(group, key=lambda row: row["offset_s"])
        yield events[0], events


def table_path(folder: Path, event: Row, suffix: str, taken: set[Path]) -> Path:
    """`<source>/<recorder>/<recording>.<suffix>`, numbered where two recordings share a name."""
    home = folder / label_folder(event["source"]) / label_folder(event["recorder"])
    stem = as_file_name(shortened(Path(event["file"]).stem, _MAX_NAME_BYTES - len(suffix)))
    path, number = home / f"{stem}.{suffix}", 1
    while path in taken:
        number += 1
        path = home / f"{stem}.{number}.{suffix}"
    taken.add(path)
    return path


def _cell(value: Any) -> Any:
    """Neither program knows quoting, so a tab or line break in a name becomes a space."""
    return as_text(value.translate({9: " ", 10: " ", 13: " "})) if isinstance(value, str) else value
