"""Writing alerts, and reading them in the form that users see."""

import sqlite3
import time
from typing import Any

from bioprof_daemon.records import Event, iso


def insert(connection: sqlite3.Connection, kind: str, event: Event) -> None:
    start = iso(event.start, event.recording.utc_offset_s)
    row = (time.time(), kind, event.recording.source, event.id, start, event.group)
    connection.execute("INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)


def describe(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `alerts`, as in messages."""
    what = "A new sound" if row["kind"] == "new_sound" else "An unknown sound"
    return {
        "alert": row["kind"],
        "source": row["source"],
        "start": row["start"],
        "id": row["event"],
        "group": row["group_id"],
        "message": f"{what} (group {row['group_id']}) at {row['source']}, {row['start']}.",
    }
