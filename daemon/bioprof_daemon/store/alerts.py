"""Writing alerts, and reading them in the form that users see."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from bioprof_daemon.records import Event, iso
from bioprof_daemon.store.database import Database

ABOUT_UNKNOWNS = ("unknown", "new_sound")
_TEXTS = {
    "unknown": "An unknown sound (group {group_id})",
    "new_sound": "A new sound (group {group_id})",
    "first_record": "This station's first {label}",
    "first_of_year": "The year's first {label}",
    "species": "{label}",
}
KINDS = tuple(_TEXTS)


def kinds_to_send(with_firsts: bool) -> list[str]:
    """A station's first record of a species is also that year's, so the two go together."""
    return [kind for kind in KINDS if with_firsts or not kind.startswith("first_")]


def insert(connection: sqlite3.Connection, kind: str, event: Event) -> None:
    recording, names = event.recording, (getattr(event.found, name, None) for name in ("suggestion", "label"))
    place = recording.source, event.id, iso(event.start, recording.utc_offset_s), event.group, recording.recorder
    connection.execute(
        "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (time.time(), kind, *place, *names)
    )


def latest(db: Database, count: int, kinds: Sequence[str]) -> list[sqlite3.Row]:
    """The oldest of them first."""
    newest = "SELECT * FROM alerts WHERE kind IN (SELECT value FROM json_each(?)) ORDER BY seq DESC LIMIT ?"
    return db.execute(newest, json.dumps(kinds), count).fetchall()[::-1]


def describe(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `alerts`, as in messages."""
    what = _TEXTS[row["kind"]].format(**row)
    where = row["source"] + (f" ({row['recorder']})" if row["recorder"] not in (None, row["source"]) else "")
    hint = f" The model suggests {row['suggestion']}." if row["suggestion"] else ""
    return {
        "alert": row["kind"],
        "source": row["source"],
        "recorder": row["recorder"],
        "start": row["start"],
        "id": row["event"],
        "group": row["group_id"],
        "label": row["label"],
        "suggestion": row["suggestion"],
        "message": f"{what} at {where}, {row['start']}.{hint}",
    }
