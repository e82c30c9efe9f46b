"""Writing events, and reading them in the form that users see."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from bioprof_daemon.records import Event, iso
from bioprof_daemon.store.database import Database, insert_rows
from bioprof_daemon.store.recordings import Row


def insert(connection: sqlite3.Connection, events: Sequence[Event], rows: dict[str, Row], bundle: str) -> range:
    """`rows` has each recording's, by its key. Returns the events' sequence numbers."""
    (last,) = connection.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'").fetchone()
    numbers = range(last + 1, last + 1 + len(events))

    def values(seq: int, event: Event) -> tuple[Any, ...]:
        (recording, shown), window, verdict = rows[event.recording.key], event.window, event.verdict
        return (
            seq,
            event.id,
            recording,
            window.index,
            window.channel,
            window.offset_s,
            window.duration_s,
            event.start,
            int((event.start + event.recording.utc_offset_s) / 3600),
            verdict.kind == "known",
            verdict.nearest,
            verdict.also,
            round(verdict.knownness, 4),
            round(verdict.threshold, 4),
            bundle,
            event.group,
            event.fresh,
            event.speech,
            shown,
        )

    insert_rows(connection, "events", map(values, numbers, events))
    return numbers


def latest(db: Database, count: int) -> list[sqlite3.Row]:
    return db.execute("SELECT * FROM event_rows WHERE shown ORDER BY seq DESC LIMIT ?", count).fetchall()


def public(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `event_rows`, as in logs and messages."""
    return {
        "event": "detection" if row["known"] else "unknown",
        "id": row["id"],
        "source": row["source"],
        "recorder": row["recorder"],
        "file": row["file"],
        "channel": row["channel"] or None,
        "offset_s": round(row["offset_s"], 3),
        "duration_s": round(row["duration_s"], 3),
        "start": iso(row["start"], row["utc_offset_s"]),
        "time_source": row["time_source"],
        "time_flag": row["time_flag"],
        "label" if row["known"] else "nearest": row["nearest"],
        "also": row["also"],
        "knownness": row["knownness"],
        "threshold": row["threshold"],
        "bundle": row["bundle"],
        "group": row["group_id"],
        "age": "fresh" if row["fresh"] else "backlog",
    }
