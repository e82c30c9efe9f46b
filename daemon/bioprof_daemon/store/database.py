"""Opening the store: its version, its lock, and what happens when it is damaged."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog
from filelock import FileLock, Timeout

from bioprof_daemon.store.migration import VERSION, bring_up_to_date
from bioprof_model.errors import BioprofError

_ALWAYS_CHECKED_BYTES = 1 << 30


class Database:
    """Each thread gets a connection of its own."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir, self.path, self.clips_dir = state_dir, state_dir / "bioprof.sqlite", state_dir / "clips"
        self._thread = threading.local()

    @classmethod
    def existing(cls, state_dir: Path) -> "Database":
        """For the commands that work beside the daemon."""
        db = cls(state_dir)
        if not db.path.exists() or not db._version():
            raise BioprofError(f"{state_dir} has no store; run bioprof-daemon first, or give its --state-dir")
        if db._version() < VERSION:
            if db.in_use():
                raise BioprofError(
                    f"an earlier BioPROF is analysing into {state_dir}; restart it, to upgrade the store"
                )
            with db.analysing():
                db._upgrade()
        return db

    @contextmanager
    def analysing(self) -> Iterator[None]:
        """Only one process at a time analyses into a store. Call `prepare` next."""
        try:
            lock = self._lock().acquire(timeout=0.3)
        except Timeout:
            advice = "stop it, or use another --state-dir"
            raise BioprofError(f"another BioPROF is already analysing into {self.state_dir}; {advice}") from None
        with lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise BioprofError(f"the store {self.path} failed ({error}); check its disk and owner") from error
                self._suspect.touch()
                raise BioprofError(f"the store {self.path} is damaged; start again to set it aside") from error
            finally:
                self.close()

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
        return self.connection.execute(sql, values)

    def value(self, sql: str, *values: Any) -> Any:
        row = self.execute(sql, *values).fetchone()
        return row[0] if row else None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.execute("BEGIN IMMEDIATE")
        with self.connection as connection:
            yield connection

    def fact(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def close(self) -> None:
        if connection := self._thread.__dict__.pop("connection", None):
            connection.close()

    @property
    def _suspect(self) -> Path:
        return self.state_dir / "damage-seen"

    def _lock(self) -> FileLock:
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.state_dir / "analysis.lock")

    def _version(self) -> int:
        if (version := self.value("PRAGMA user_version")) > VERSION:
            raise BioprofError(f"{self.path} has format {version}, from a newer BioPROF; upgrade this one")
        return version

    def prepare(self) -> None:
        """Create the store, or check the one that is there."""
        self.close()
        try:
            damage = self._damage() if self._version() else None
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            damage = str(error)
        aside = self._set_aside() if damage else None
        self._upgrade()
        if aside:
            structlog.get_logger().error("the store was damaged; starting a new one", damage=damage, kept_in=str(aside))
            self.set_fact("damaged", str(aside))
        self._suspect.unlink(missing_ok=True)

    def _upgrade(self) -> None:
        if 0 < (version := self._version()) < VERSION:
            structlog.get_logger().info("upgrading the store; this happens once", format=VERSION)
        if version < VERSION:
            bring_up_to_date(self.connection)

    def _damage(self) -> str | None:
        """A large store takes minutes to check, so it is checked only after damage has been met."""
        if self._suspect.exists():
            return str(self.value("PRAGMA integrity_check(1)")).removeprefix("ok") or None
        if self.path.stat().st_size > _ALWAYS_CHECKED_BYTES:
            return None
        return str(self.value("PRAGMA quick_check(1)")).removeprefix("ok") or None

    def _set_aside(self) -> Path:
        """With its clips, which the new store would clear away as strays."""
        self.close()
        aside = self.state_dir / f"damaged-{time.strftime('%Y%m%dT%H%M%S')}-{time.time_ns() % 1000:03}"
        aside.mkdir()
        for path in [self.clips_dir, *sorted(self.state_dir.glob(f"{self.path.name}*"), reverse=True)]:
            with suppress(FileNotFoundError):
                path.rename(aside / path.name)
        return aside


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
