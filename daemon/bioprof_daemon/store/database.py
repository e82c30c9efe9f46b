"""Connections to the store, and its two locks. `opening` checks it and makes it ready."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bioprof_model.errors import BioprofError
from bioprof_model.support.files import sole_writer

_WRITES = ("INSERT", "UPDATE", "DELETE", "REPLACE")


class Database:
    """Each thread gets a connection of its own."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir, self.path, self.clips_dir = state_dir, state_dir / "bioprof.sqlite", state_dir / "clips"
        self.damage_seen = state_dir / "damage-seen"
        """A file that asks the next start to mend the store."""
        self._thread = threading.local()

    @contextmanager
    def analysing(self) -> Iterator[None]:
        """Only one process at a time analyses into a store. Call `opening.prepare` next."""
        try:
            lock = self._lock().acquire(timeout=0.3)
        except Timeout:
            advice = "stop it, or use another --state-dir"
            raise BioprofError(f"another BioPROF is already analysing into {self.state_dir}; {advice}") from None
        with lock, self.explaining_errors():
            try:
                yield
            finally:
                self._empty_the_log()
                self.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise BioprofError(
                    f"the store {self.path} failed ({error}); check its disk's room and owner"
                ) from error
            with suppress(OSError):
                self.damage_seen.touch()
            raise BioprofError(f"the store {self.path} is damaged; start bioprof-daemon, which mends it") from error

    def in_use(self) -> bool:
        try:
            with self._lock().acquire(timeout=0):
                return False
        except Timeout:
            return True

    @property
    def connection(self) -> sqlite3.Connection:
        if not hasattr(self._thread, "connection"):
            connection = sqlite3.connect(self.path, timeout=30, isolation_level=None)
            connection.row_factory = sqlite3.Row
            # In WAL mode a power cut may undo the last commits, each as a whole, and their audio is then read again.
            connection.executescript(
                "PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=67108864"
            )
            self._thread.connection = connection
        return self._thread.connection

    def execute(self, sql: str, *values: Any) -> sqlite3.Cursor:
        """A write outside a transaction gets one of its own."""
        if self.connection.in_transaction or not sql.lstrip().startswith(_WRITES):
            return self.connection.execute(sql, values)
        with self.transaction() as connection:
            return connection.execute(sql, values)

    def value(self, sql: str, *values: Any) -> Any:
        row = self.execute(sql, *values).fetchone()
        return row[0] if row else None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with sole_writer(self.state_dir), self.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def fact(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def close(self) -> None:
        if connection := self._thread.__dict__.pop("connection", None):
            connection.close()

    def _empty_the_log(self) -> None:
        """Then the one file is the whole store, and no stale log can be applied to a copy that is put in its place."""
        with suppress(sqlite3.Error), sole_writer(self.state_dir):
            self.connection.executescript("PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE)")

    def _lock(self) -> FileLock:
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.state_dir / "analysis.lock")


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def insert_rows(connection: sqlite3.Connection, table: str, rows: Iterable[Sequence[Any]]) -> None:
    """Many rows a statement: `executemany` gives up the interpreter lock for each, and must win it back.

    `table` may list its columns.
    """
    source = iter(rows)
    while chunk := list(islice(source, 64)):
        places = ", ".join([f"({', '.join('?' * len(chunk[0]))})"] * len(chunk))
        connection.execute(f"INSERT INTO {table} VALUES {places}", [value for row in chunk for value in row])
