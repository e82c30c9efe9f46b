"""A plain copy of all that a person has said and taught, outside the database.

Each line of labels.jsonl is the whole state of one label or lesson, with a revision that counts its changes. Whichever
of the store and the journal is behind is brought up to date from the other.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import structlog

from bioprof_daemon.store import attaching
from bioprof_daemon.store.database import Database
from bioprof_model.support.files import sync

NAME = "labels.jsonl"
Table: TypeAlias = Literal["labels", "lessons"]
_TABLES: tuple[Table, ...] = ("labels", "lessons")
_UNHEARD = {"next_window": 0, "firm_windows": 0, "analysed_s": 0, "decided_with": "", "replaces": None}


def files(db: Database) -> list[Path]:
    """The journal, and any from backups that have been restored."""
    return sorted(db.state_dir.glob("labels*.jsonl"))


def is_in_step(db: Database) -> bool:
    return db.fact("journal") == _sizes(db)


def append(db: Database, table: Table, ids: Iterable[Any]) -> None:
    """Within the transaction that changes these rows, so that they are on the disk before anyone is told so."""
    if not (lines := [json.dumps(_entry(db, table, number)) + "\n" for number in ids]):
        return
    was_in_step = is_in_step(db)
    with (db.state_dir / NAME).open("a+b") as file:
        is_cut_short = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * bool(is_cut_short) + "".join(lines).encode())
        file.flush()
        os.fsync(file.fileno())
    sync(db.state_dir)
    if was_in_step:
        db.set_fact("journal", _sizes(db))


def reconcile(db: Database) -> None:
    with db.transaction() as connection:
        own, everywhere = _latest([db.state_dir / NAME]), _latest(files(db))
        for table in _TABLES:
            revisions = dict(connection.execute(f"SELECT id, revision FROM {table}").fetchall())
            entries = [entry for (kind, _), entry in everywhere.items() if kind == table]
            newer = [entry for entry in entries if entry[table]["revision"] > revisions.get(entry[table]["id"], 0)]
            for entry in newer:
                _insert(connection, "REPLACE", table, entry[table])
                revisions[entry[table]["id"]] = entry[table]["revision"]
            if newer:
                structlog.get_logger().warning(
                    f"{table} that the store lacked are back", count=len(newer), journal=NAME
                )
            if table == "labels":
                _restore_places(connection, entries, {entry[table]["recording"] for entry in newer})
            written = {number: entry[table]["revision"] for (kind, number), entry in own.items() if kind == table}
            append(db, table, [number for number, revision in revisions.items() if revision > written.get(number, 0)])
        if not is_in_step(db):
            db.set_fact("journal", _sizes(db))


def _sizes(db: Database) -> list[list[Any]]:
    return [[path.name, path.stat().st_size] for path in files(db)]


def _entry(db: Database, table: Table, number: Any) -> dict[str, Any]:
    """A label comes with what is needed to find its audio again: its recording's row, and its clip's."""
    entry: dict[str, Any] = {table: dict(db.execute(f"SELECT * FROM {table} WHERE id = ?", number).fetchone())}
    if table == "labels":
        if recording := db.execute("SELECT * FROM recordings WHERE key = ?", entry[table]["recording"]).fetchone():
            facts = {name: value for name, value in dict(recording).items() if name not in ("id", "shown", *_UNHEARD)}
            entry["recording"] = facts | {"path": facts["path"] and os.fsdecode(facts["path"])}
        if clip := db.execute("SELECT * FROM clips WHERE name = ?", entry[table]["clip"]).fetchone():
            entry["clip"] = dict(clip)
    return entry


def _latest(paths: Iterable[Path]) -> dict[tuple[Table, Any], dict[str, Any]]:
    latest: dict[tuple[Table, Any], dict[str, Any]] = {}
    for table, entry in (found for path in paths if path.exists() for found in _entries(path)):
        key = table, entry[table]["id"]
        if key not in latest or entry[table]["revision"] >= latest[key][table]["revision"]:
            latest[key] = entry
    return latest


def _entries(path: Path) -> Iterator[tuple[Table, dict[str, Any]]]:
    """A damaged line is passed over. If the store has that label, it is written again."""
    with path.open("rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
                yield from ((table, entry) for table in _TABLES if table in entry and entry[table]["revision"] > 0)
            except (ValueError, KeyError, TypeError):
                continue


def _restore_places(connection: sqlite3.Connection, entries: list[dict[str, Any]], changed: set[str]) -> None:
    """Give labels their recordings and clips back. A recording comes back as `lost`, until its file is met again."""
    ids = dict(connection.execute("SELECT key, id FROM recordings WHERE key IN (SELECT recording FROM labels)"))
    placed = {name for (name,) in connection.execute("SELECT name FROM clips WHERE recording")}
    for entry in entries:
        key = entry["labels"]["recording"]
        if key not in ids and (facts := entry.get("recording")):
            path = facts["path"] and os.fsencode(facts["path"])
            is_taken = connection.execute("SELECT 1 FROM recordings WHERE path = ? AND shown", (path,)).fetchone()
            state = {"outcome": "lost", "reason": None, "failure": None, "path": None if is_taken else path}
            ids[key] = _insert(connection, "INSERT", "recordings", facts | _UNHEARD | state)
            changed.add(key)
        if (clip := entry.get("clip")) and clip["name"] not in placed and entry["labels"]["name"] is not None:
            _insert(connection, "REPLACE", "clips", clip | {"recording": ids.get(key, 0)})
            placed.add(clip["name"])
            changed.add(key)
    attaching.attach_where_labelled(connection, sorted(changed))


def _insert(connection: sqlite3.Connection, verb: str, table: str, row: dict[str, Any]) -> int | None:
    """Only the table's own columns, whatever else a line may hold."""
    columns = [column for _, column, *_ in connection.execute(f"PRAGMA table_info({table})") if column in row]
    statement = f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    return connection.execute(statement, [row[column] for column in columns]).lastrowid
