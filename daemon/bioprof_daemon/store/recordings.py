"""Reading and writing recordings' rows."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from bioprof_daemon.records import Note, Recording, Slice
from bioprof_daemon.store import clips, events, labels
from bioprof_daemon.store.database import Database

_FIELDS = [field.name for field in fields(Recording)]
_COLUMNS = ", ".join(_FIELDS)
_UPSERT = f"""
    INSERT INTO recordings ({_COLUMNS}) VALUES ({", ".join("?" * len(_FIELDS))})
    ON CONFLICT (key) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _FIELDS)}
    RETURNING id
"""
_ANALYSIS = "hop_s, channel, outcome, reason, next_window, firm_windows, analysed_s, decided_with"
_CANDIDATES = 16
_values = attrgetter(*_FIELDS)


class Stored(NamedTuple):
    id: int
    decided_with: str
    recording: Recording


def _select(db: Database, condition: str, *values: Any) -> list[Recording]:
    return [Recording(*row) for row in db.execute(f"SELECT {_COLUMNS} FROM recordings WHERE {condition}", *values)]


def with_key(db: Database, key: str) -> Recording | None:
    return next(iter(_select(db, "key = ?", key)), None)


def has_relatives(db: Database, found: Recording) -> bool:
    """Whether any recording has its path or its first audio."""
    related = """SELECT EXISTS (SELECT 1 FROM recordings WHERE path = ? AND shown)
                     OR EXISTS (SELECT 1 FROM recordings WHERE head = ?)"""
    return bool(db.value(related, found.path, found.head))


def at_path(db: Database, path: bytes | None) -> list[Recording]:
    return _select(db, "path = ? AND shown", path)


def with_head(db: Database, found: Recording) -> Iterator[Recording]:
    """A file that is moved within its disk keeps its inode, so those come first."""
    for relation in ("=", "!="):
        yield from _select(
            db, f"head = ? AND shown AND inode {relation} ? LIMIT {_CANDIDATES}", found.head, found.inode
        )


def analysed(db: Database, sources: Sequence[str]) -> list[Stored]:
    """Those of which any window has been heard, in order of time; of all sources, if none is given."""
    heard = f"""SELECT id, decided_with, {_COLUMNS} FROM recordings WHERE shown AND next_window
                AND (?1 = '[]' OR source IN (SELECT value FROM json_each(?1))) ORDER BY start, id"""
    return [Stored(row[0], row[1], Recording(*row[2:])) for row in db.execute(heard, json.dumps(sources))]


def settled_files(db: Database) -> Iterator[tuple[str, bytes, str]]:
    """(source, path, signature) of the files that need nothing more unless they change.

    A file that met an unexpected error is tried at each start, because an upgrade may have mended that.
    """
    return db.execute("""
        SELECT source, path, signature FROM recordings WHERE path IS NOT NULL AND shown AND outcome != 'reading'
        AND NOT (outcome = 'failed' AND reason GLOB 'unexpected error*')
    """)


def save(connection: sqlite3.Connection, note: Note) -> int:
    """Returns the recording's id."""
    recording = note.recording
    if recording.path and not recording.replaces:
        taken = "UPDATE recordings SET path = NULL WHERE path = ? AND shown AND key != ?"
        connection.execute(taken, (recording.path, recording.key))
    times = "SELECT start, utc_offset_s FROM recordings WHERE key = ?"
    earlier = connection.execute(times, (recording.key,)).fetchone()
    (number,) = connection.execute(_UPSERT, _values(recording)).fetchone()
    if note.retract:
        for table in ("events", "heard", "flat_windows"):
            taken_back = f"DELETE FROM {table} WHERE recording = ? AND window >= ?"
            connection.execute(taken_back, (number, recording.next_window))
    if earlier and tuple(earlier) != (recording.start, recording.utc_offset_s):
        connection.execute(
            "UPDATE events SET start = ?1 + offset_s, hour = CAST((?1 + offset_s + ?2) / 3600 AS INTEGER) "
            "WHERE recording = ?3",
            (recording.start, recording.utc_offset_s, number),
        )
    return number


def advance(connection: sqlite3.Connection, last: Slice, firm_windows: int) -> int:
    """Record progress up to `last`, and return the recording's id."""
    update = """UPDATE recordings SET next_window = ?, firm_windows = max(firm_windows, ?), analysed_s = ?
                WHERE key = ? RETURNING id"""
    window = last.windows[0]
    values = window.index + 1, firm_windows, window.offset_s + window.duration_s, last.recording.key
    return connection.execute(update, values).fetchone()[0]


def decided(connection: sqlite3.Connection, stretches: Iterable[tuple[int, str, bool]]) -> None:
    """Each is a recording's id, a hash of what decided some of its windows, and whether those began with its first."""
    connection.executemany(
        "UPDATE recordings SET decided_with = iif(?3 OR decided_with = ?2, ?2, '') WHERE id = ?1", stretches
    )


def mark_flat(connection: sqlite3.Connection, windows: Iterable[tuple[int, int]]) -> None:
    connection.executemany("INSERT OR IGNORE INTO flat_windows VALUES (?, ?)", windows)


def take_over(connection: sqlite3.Connection, again: Recording, bundle: str) -> None:
    """The results of hearing a recording's audio again become its own."""
    find = "SELECT id FROM recordings WHERE key = ?"
    (own,), (new,) = (connection.execute(find, (key,)).fetchone() for key in (again.replaces, again.key))
    events.retire(connection, own, bundle)
    connection.execute("UPDATE events SET recording = ?, shown = 1 WHERE recording = ?", (own, new))
    for table in ("heard", "flat_windows"):
        connection.execute(f"DELETE FROM {table} WHERE recording = ?", (own,))
    for table in ("heard", "flat_windows", "clips"):
        connection.execute(f"UPDATE {table} SET recording = ? WHERE recording = ?", (own, new))
    copy = f"UPDATE recordings SET ({_ANALYSIS}) = (SELECT {_ANALYSIS} FROM recordings WHERE id = ?) WHERE id = ?"
    connection.execute(copy, (new, own))
    connection.execute("DELETE FROM recordings WHERE id = ?", (new,))
    clips.attach(connection, own)
    labels.attach(connection, own)


def abandon_hearings(db: Database, but: Iterable[str]) -> None:
    """Forget the second hearings that were interrupted, except those with the keys in `but`, which will go on."""
    stale = "DELETE FROM recordings WHERE NOT shown AND key NOT IN (SELECT value FROM json_each(?))"
    db.execute(stale, json.dumps(list(but)))
