"""Stored events as the rows of an export, one by one or merged into bouts."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from bioprof_daemon.records import iso
from bioprof_daemon.store.events import as_reviewed

Row = dict[str, Any]
"""An event's public fields, and under names that start with _ what the writers need besides."""

_JOIN_S = 1.0
"""Recorders lose a moment between files."""
_ALIKE = ("source", "recorder", "channel", "label", "model_label", "review", "group", "bundle")


def exported(row: sqlite3.Row) -> Row:
    return as_reviewed(row) | {
        "end": iso(row["start"] + row["duration_s"], row["utc_offset_s"]),
        "windows": 1,
        "_start": row["start"],
        "_key": row["key"],
        "_rate": row["rate"],
        "_window": row["window"],
        "_place": row["place"],
        "_recording_s": row["recording_s"],
    }


def bouts(events: Iterable[Row], by_recording: bool = False) -> Iterator[Row]:
    """Merge touching events of one label or group that were reviewed alike. A bout has its best event's score."""
    begun: dict[tuple[Any, ...], Row] = {}

    def is_over(bout: Row, event: Row) -> bool:
        ended = event["_start"] > bout["_start"] + bout["duration_s"] + _JOIN_S
        return ended or (by_recording and bout["_key"] != event["_key"])

    for event in events:
        for key in [key for key, bout in begun.items() if is_over(bout, event)]:
            yield begun.pop(key)
        key = tuple(event[name] for name in _ALIKE)
        if (bout := begun.setdefault(key, event)) is not event:
            if (duration_s := round(event["_start"] + event["duration_s"] - bout["_start"], 3)) > bout["duration_s"]:
                bout |= {"duration_s": duration_s, "end": event["end"]}
            bout["windows"] += 1
            if event["knownness"] is not None and event["knownness"] > bout["knownness"]:
                bout |= {name: event[name] for name in ("knownness", "score")}
    yield from begun.values()
