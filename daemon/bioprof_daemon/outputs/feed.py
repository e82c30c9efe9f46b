"""Each output follows the store at its own pace, so a slow or dead one neither holds up analysis nor loses anything."""

import sqlite3
import threading
from collections.abc import Callable, Sequence

import structlog

from bioprof_daemon.health import Health
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.patience import if_room

_MAX_RETRY_S = 30

Deliver = Callable[[Sequence[sqlite3.Row]], None]


class UndeliveredError(Exception):
    """The receiver can't be reached for now."""


class Feed:
    """Delivers each row of `table` at least once and in order. A new output starts from now."""

    def __init__(
        self, name: str, table: str, deliver: Deliver, db: Database, health: Health, metrics: Metrics, batch: int = 256
    ) -> None:
        self._name, self._table, self._deliver, self._db, self._batch = name, table, deliver, db, batch
        self._last = f"SELECT coalesce(max(seq), 0) FROM {'events' if table == 'event_rows' else table}"
        self._cursor = db.value("SELECT seq FROM cursors WHERE output = ?", name)
        if self._cursor is None:
            self._advance(db.value(self._last))
        metrics.pending.labels(name).set_function(lambda: max(0, db.value(self._last) - self._cursor))
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = health.spawn(name, self._run)

    def wake(self) -> None:
        self._news.set()

    def close(self, timeout_s: float | None) -> None:
        """Deliver what is left, if the receiver is there. The rest waits for the next start."""
        self._closing.set()
        self._news.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        retry_s = 0.0
        while True:
            self._news.clear()
            closing = self._closing.is_set()
            newer = f"SELECT * FROM {self._table} WHERE seq > ? ORDER BY seq LIMIT {self._batch}"
            if not (rows := self._db.execute(newer, self._cursor).fetchall()):
                if closing:
                    return
                self._news.wait()
                continue
            try:
                self._deliver(rows)
            except UndeliveredError as error:
                if not retry_s:
                    structlog.get_logger().warning(
                        "output is down; messages wait", output=self._name, reason=str(error)
                    )
                retry_s = min(2 * retry_s or 0.5, _MAX_RETRY_S)
                if self._closing.wait(retry_s):
                    return
            else:
                if retry_s:
                    structlog.get_logger().info("output is back", output=self._name)
                retry_s = 0
                self._advance(rows[-1]["seq"])

    def _advance(self, seq: int) -> None:
        self._cursor = seq
        with if_room():
            self._db.execute("REPLACE INTO cursors VALUES (?, ?)", self._name, seq)
