"""Reading and writing recordings' rows."""

import sqlite3
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from bioprof_daemon.records import Note, Recording, Slice
from bioprof_daemon.store.database import Database

_FIELDS = [field.name for field in fields(Recording)]
_UPSERT = f"""
    INSERT INTO recordings ({", ".join(_FIELDS)}, shown) VALUES ({"?, " * len(_FIELDS)} ?)
    ON CONFLICT (key) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _FIELDS)}
    RETURNING id, shown
"""
_values = attrgetter(*_FIELDS)


class Row(NamedTuple):
    id: int
    shown: bool


def select(db: Database, condition: str, *values: Any) -> list[Recording]:
    return [
        Recording(*row) for row in db.execute(f"SELECT {', '.join(_FIELDS)} FROM recordings WHERE {condition}", *values)
    ]


def settled_files(db: Database) -> Iterator[tuple[str, bytes, str]]:
    """(source, path, signature) of the files that need nothing more unless they change.

    A file that met an unexpected error is tried at each start, because an upgrade may have mended that.
    """
    return db.execute("""
        SELECT source, path, signature FROM recordings WHERE path IS NOT NULL AND shown AND outcome != 'reading'
        AND NOT (outcome = 'failed' AND reason GLOB 'unexpected error*')
    """)


def save(connection: sqlite3.Connection, note: Note) -> Row:
    recording = note.recording
    if recording.path and not recording.replaces:
        taken = "UPDATE recordings SET path = NULL WHERE path = ? AND shown AND key != ?"
        connection.execute(taken, (recording.path, recording.key))
    earlier = connection.execute(
        "SELECT start, utc_offset_s FROM recordings WHERE key = ?", (recording.key,)
    ).fetchone()
    row = Row(*connection.execute(_UPSERT, (*_values(recording), not recording.replaces)).fetchone())
    if note.retract:
        for table in ("events", "flat_windows"):
            taken_back = f"DELETE FROM {table} WHERE recording = ? AND window >= ?"
            connection.execute(taken_back, (row.id, recording.next_window))
    if earlier and tuple(earlier) != (recording.start, recording.utc_offset_s):
        connection.execute(
            "UPDATE events SET start = ?1 + offset_s, hour = CAST((?1 + offset_s + ?2) / 3600 AS INTEGER) "
            "WHERE recording = ?3",
            (recording.start, recording.utc_offset_s, row.id),
        )
    if recording.replaces and recording.outcome == "done":
        for key, shown in ((recording.replaces, False), (recording.key, True)):
            changed = connection.execute("UPDATE recordings SET shown = ? WHERE key = ? RETURNING id", (shown, key))
            connection.execute("UPDATE events SET shown = ? WHERE recording = ?", (shown, changed.fetchone()[0]))
        connection.execute("UPDATE recordings SET replaces = NULL WHERE id = ?", (row.id,))
    return row


def advance(connection: sqlite3.Connection, last: Slice, firm_windows: int) -> Row:
    """Record progress up to `last`."""
    update = """UPDATE recordings SET next_window = ?, firm_windows = max(firm_windows, ?), analysed_s = ?
                WHERE key = ? RETURNING id, shown"""
    window = last.windows[0]
    values = window.index + 1, firm_windows, window.offset_s + window.duration_s, last.recording.key
    return Row(*connection.execute(update, values).fetchone())
