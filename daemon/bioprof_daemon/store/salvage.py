"""Keeping what is sound in a damaged store: every row that can still be read, made consistent again."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from bioprof_model.support.files import sync

_ROWS_A_READ = 200
_EVENTS = "SELECT recording, count(*) FROM events GROUP BY recording"  # which an index answers by itself

_REPAIRS = """
INSERT INTO groups (id, weight) SELECT DISTINCT group_id, 0 FROM events WHERE group_id NOT IN (SELECT id FROM groups)
    AND group_id IS NOT NULL;
UPDATE groups SET count = (SELECT count(*) FROM events WHERE group_id = groups.id AND shown);
UPDATE clips SET recording = 0 WHERE recording NOT IN (SELECT id FROM recordings);
UPDATE events SET clip = NULL WHERE clip NOT IN (SELECT name FROM clips);
UPDATE spaces SET heard_bytes = (SELECT total(length(record)) FROM heard WHERE space = spaces.id);
DELETE FROM blocks;
UPDATE sqlite_sequence SET seq = max(seq, (SELECT coalesce(max(seq), 0) FROM cursors)) WHERE name = 'events';
DELETE FROM facts WHERE NOT json_valid(value)
"""


def copy(damaged: Path, into: Path) -> set[int] | None:
    """Into a new file of the same format, which stays empty if not even that can be read.

    Returns the ids of the recordings that have lost events, or None if it can't be told which.
    """
    with closing(sqlite3.connect(damaged)) as old, closing(sqlite3.connect(into)) as new:
        try:
            old.execute("PRAGMA writable_schema = ON")  # which also lets a file that is cut short be opened
            schema = old.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL").fetchall()
            (version,) = old.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError:
            return set()
        new.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        tables = [(name, sql) for kind, name, sql in schema if kind == "table" and not name.startswith("sqlite_")]
        for name, sql in tables:
            new.execute(sql)
            columns = [column for _, column, *_ in new.execute(f"PRAGMA table_info({name})")]
            rows = _unnumbered(old, name) if "WITHOUT ROWID" in sql else _readable(old, name, ", ".join(columns))
            new.executemany(f"INSERT OR IGNORE INTO {name} VALUES ({', '.join('?' * len(columns))})", rows)
        for name, last in _unnumbered(old, "sqlite_sequence"):
            new.execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", (last, name))
        for sql in (sql for kind, _, sql in schema if kind != "table"):
            new.execute(sql)
        new.commit()
        new.executescript(f"PRAGMA user_version = {version}; PRAGMA journal_mode = WAL")
        try:
            kept = dict(new.execute(_EVENTS))
            incomplete = {recording for recording, count in old.execute(_EVENTS) if kept.get(recording, 0) < count}
        except sqlite3.DatabaseError:
            incomplete = None
    sync(into)
    return incomplete


def repair(db: Database, incomplete: set[int] | None) -> int:
    """The `incomplete` recordings are read again where their files are. Returns how many others there are."""
    unmended = 0
    with db.transaction() as connection:
        while orphans := connection.execute("PRAGMA foreign_key_check").fetchall():
            for table, rowid, *_ in orphans:
                connection.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
        for number, path in connection.execute("SELECT id, path FROM recordings WHERE next_window").fetchall():
            if incomplete is None or number in incomplete:
                if path and Path(os.fsdecode(path)).is_file():
                    recordings.begin_again(connection, number)
                else:
                    recordings.decided(connection, [(number, "", True)])
                    unmended += 1
        for statement in _REPAIRS.split(";"):
            connection.execute(statement)
    return unmended


def _unnumbered(old: sqlite3.Connection, table: str) -> Iterator[Any]:
    """As far as the first damage."""
    with suppress(sqlite3.DatabaseError):
        yield from old.execute(f"SELECT * FROM {table}")


def _readable(old: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Rows in order of their numbers. At damage it leaps ever further ahead, and then reads back towards it."""

    def read(first: int, last: int, count: int, order: str = "ASC") -> list[Any] | None:
        span = f"SELECT rowid, {columns} FROM {table} WHERE rowid BETWEEN ? AND ? ORDER BY rowid {order} LIMIT {count}"
        try:
            return old.execute(span, (first, last)).fetchall()
        except sqlite3.DatabaseError:
            return None

    first, end, count = 0, 1 << 62, _ROWS_A_READ
    while (rows := read(first, end, count)) != []:
        if rows is None and count > 1:
            count //= 2
            continue
        if rows is None:
            leaps = ((first + (1 << power), read(first + (1 << power), end, 1)) for power in range(48))
            beyond, rows = next(((number, found) for number, found in leaps if found is not None), (end, []))
            passed: list[Any] = []
            while found := read(first, passed[-1][0] - 1 if passed else beyond - 1, 1, "DESC"):
                passed += found
            if not (rows := passed[::-1] + (rows or [])):
                return
        yield from (row[1:] for row in rows)
        first, count = rows[-1][0] + 1, min(2 * count, _ROWS_A_READ)
