"""Writing alerts, and reading them in the form that users see."""

import sqlite3
import time
from typing import Any

from bioprof_daemon.records import Event, iso
from bioprof_daemon.store.database import Database


def insert(connection: sqlite3.Connection, kind: str, event: Event) -> None:
    recording, suggestion = event.recording, getattr(event.found, "suggestion", None)
    place = recording.source, event.id, iso(event.start, recording.utc_offset_s), event.group, recording.recorder
    connection.execute(
        "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (time.time(), kind, *place, suggestion)
    )


def latest(db: Database, count: int) -> list[sqlite3.Row]:
    """The oldest of them first."""
    return db.execute("SELECT * FROM alerts ORDER BY seq DESC LIMIT ?", count).fetchall()[::-1]


def describe(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `alerts`, as in messages."""
    what = "A new sound" if row["kind"] == "new_sound" else "An unknown sound"
    where = row["source"] + (f" ({row['recorder']})" if row["recorder"] not in (None, row["source"]) else "")
    hint = f" BirdNET suggests {row['suggestion']}." if row["suggestion"] else ""
    return {
        "alert": row["kind"],
        "source": row["source"],
        "recorder": row["recorder"],
        "start": row["start"],
        "id": row["event"],
        "group": row["group_id"],
        "suggestion": row["suggestion"],
        "message": f"{what} (group {row['group_id']}) at {where}, {row['start']}.{hint}",
    }
