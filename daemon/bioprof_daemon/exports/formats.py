"""The export formats."""

import csv
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TextIO

from bioprof_daemon.exports.rows import Row
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.errors import UsageError
from bioprof_model.labels import label_folder
from bioprof_model.species.lists import ebird_codes
from bioprof_model.support.files import as_file_name, shortened
from bioprof_model.support.tables import as_text, write_csv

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
    **dict.fromkeys(("model_label", "review", "reviewed_by", "reviewed_at", "site"), str),
}
_TIMES = ("start", "end", "hour")
_RAVEN = ("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)")
_RAVEN_COLUMNS = (
    *("Begin Path", "File Offset (s)", "Annotation", "Knownness", "Start", "Scientific Name", "Score"),
    *("Model Label", "Review"),
)
_BIRDNET_COLUMNS = ("Common Name", "Species Code", "Confidence", "Begin Path", "File Offset (s)")
_DARWIN_CORE = (
    *("occurrenceID", "basisOfRecord", "occurrenceStatus", "scientificName", "vernacularName", "kingdom", "eventID"),
    *("eventDate", "eventRemarks", "samplingProtocol", "locationID", "decimalLatitude", "decimalLongitude"),
    *("geodeticDatum", "identifiedBy", "dateIdentified", "identificationVerificationStatus", "identificationRemarks"),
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
    _selection_table(rows, file, _RAVEN_COLUMNS, lambda event: (event[name] for name in _RAVEN_EXTRAS))


def to_birdnet(rows: Iterable[Row], file: TextIO) -> None:
    """BirdNET-Analyzer's selection table."""

    def cells(event: Row) -> Iterable[Any]:
        code = ebird_codes().get(event["scientific_name"], event["label"])
        return event["label"], code, _confidence(event), event["file"], event["offset_s"]

    _selection_table(rows, file, _BIRDNET_COLUMNS, cells)


def to_birdnet_csv(rows: Iterable[Row], file: TextIO) -> None:
    events = (event for _, own in by_recording(rows) for event in own)
    times = ((own["offset_s"], round(own["offset_s"] + own["duration_s"], 3), own) for own in events)
    cells = (
        (*span, own["scientific_name"] or own["label"], own["label"], _confidence(own), own["file"])
        for *span, own in times
    )
    write_csv(file, ("Start (s)", "End (s)", "Scientific name", "Common name", "Confidence", "File"), cells)


def to_darwin_core(rows: Iterable[Row], file: TextIO) -> None:
    """Simple Darwin Core: an occurrence for each detection of a species."""
    occurrences = (_occurrence(event) for event in rows if event["scientific_name"])
    write_csv(file, _DARWIN_CORE, (map(own.__getitem__, _DARWIN_CORE) for own in occurrences))


def _occurrence(event: Row) -> Row:
    latitude, longitude = map(float, event["_place"].split(",")) if event["_place"] else (None, None)
    is_verified, machine = event["review"] in ("confirmed", "corrected"), f"BioPROF, model {event['bundle']}"
    # An event's own id goes to another class when a replay changes what else is in its window.
    identity = f"{event['_key']} {event['channel']} {event['_window']} {event['scientific_name']}"
    return {
        "occurrenceID": uuid.uuid5(uuid.NAMESPACE_OID, identity).urn,
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "scientificName": event["scientific_name"],
        "vernacularName": event["label"] * (event["label"] != event["scientific_name"]),
        "kingdom": "Animalia",
        "eventID": uuid.uuid5(uuid.NAMESPACE_OID, event["_key"]).urn,
        "eventDate": event["start"] * (event["time_flag"] != "impossible"),
        "eventRemarks": "The date is that of the file's last change." * (event["time_source"] == "mtime"),
        "samplingProtocol": "passive acoustic monitoring",
        "locationID": event["site"],
        "decimalLatitude": latitude,
        "decimalLongitude": longitude,
        "geodeticDatum": "EPSG:4326" * bool(event["_place"]),
        "identifiedBy": event["reviewed_by"] or "" if is_verified else machine,
        "dateIdentified": event["reviewed_at"] if is_verified else None,
        "identificationVerificationStatus": "verified" if is_verified else "unverified",
        "identificationRemarks": f"Score {event['score']} from {machine}" * (event["score"] is not None),
    }


def _confidence(event: Row) -> float:
    """What a person named has no score."""
    return 1.0 if event["score"] is None else event["score"]


def _selection_table(
    rows: Iterable[Row], file: TextIO, columns: tuple[str, ...], cells: Callable[[Row], Iterable[Any]]
) -> None:
    """Over several recordings, times accumulate, as Raven's do for a sequence of files."""
    table, earlier_s, number = csv.writer(file, delimiter="\t", lineterminator="\n"), 0.0, 0
    table.writerow((*_RAVEN, *columns))
    for _, events in by_recording(rows):
        for event in events:
            begin, number = earlier_s + event["offset_s"], number + 1
            place = (round(begin, 3), round(begin + event["duration_s"], 3), 0.0, min(event["_rate"], SAMPLE_RATE) / 2)
            table.writerow(map(_cell, (number, "Spectrogram 1", event["channel"] or 1, *place, *cells(event))))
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
