"""Which stored results an export covers, as events or as bouts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bioprof_daemon.records import iso
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.events import public

Row = dict[str, Any]
"""An event's public fields, and under names that start with _ what the writers need besides."""

_JOIN_S = 1.0
"""Recorders lose a moment between files."""


@dataclass(frozen=True)
class Selection:
    since: float = -math.inf
    until: float = math.inf
    labels: Sequence[str] = ()
    sources: Sequence[str] = ()
    recorders: Sequence[str] = ()
    bundle: str | None = None
    """Results by this bundle, current or not, in place of the current ones."""

    def where(self, **columns: Sequence[str]) -> tuple[str, list[str]]:
        """An SQL condition on the source, recorder and any other `columns`, with its values."""
        wanted = {"source": self.sources, "recorder": self.recorders} | columns
        tests = [f"{column} IN ({', '.join('?' * len(values))})" for column, values in wanted.items() if values]
        return " AND ".join(tests) or "1", [value for values in wanted.values() for value in values]

    def events(self, db: Database, by_recording: bool = False) -> Iterator[Row]:
        condition, values = self.where(**{"iif(known, nearest, 'unknown')": self.labels})
        order = "file, key, start, channel" if by_recording else "start, id"
        sql = f"""SELECT * FROM event_rows WHERE iif(? IS NULL, shown, bundle = ?) AND start >= ? AND start < ?
                  AND {condition} ORDER BY {order}"""
        for row in db.execute(sql, self.bundle, self.bundle, self.since, self.until, *values):
            yield public(row) | {
                "label": row["nearest"] if row["known"] else "unknown",
                "nearest": row["nearest"],
                "end": iso(row["start"] + row["duration_s"], row["utc_offset_s"]),
                "windows": 1,
                "reviewed": row["reviewed"] or None,
                "_start": row["start"],
                "_key": row["key"],
                "_rate": row["rate"],
                "_recording_s": row["recording_s"],
            }


def bouts(events: Iterable[Row], by_recording: bool = False) -> Iterator[Row]:
    """Merge touching windows of one label, or of one group of unknowns. A bout has its best window's knownness."""
    begun: dict[tuple[Any, ...], Row] = {}

    def is_over(bout: Row, event: Row) -> bool:
        ended = event["_start"] > bout["_start"] + bout["duration_s"] + _JOIN_S
        return ended or (by_recording and bout["_key"] != event["_key"])

    for event in events:
        for key in [key for key, bout in begun.items() if is_over(bout, event)]:
            yield begun.pop(key)
        key = tuple(event[name] for name in ("source", "recorder", "channel", "label", "group", "bundle"))
        if (bout := begun.setdefault(key, event)) is not event:
            if (duration_s := round(event["_start"] + event["duration_s"] - bout["_start"], 3)) > bout["duration_s"]:
                bout |= {"duration_s": duration_s, "end": event["end"]}
            bout |= {"windows": bout["windows"] + 1, "knownness": max(bout["knownness"], event["knownness"])}
    yield from begun.values()
