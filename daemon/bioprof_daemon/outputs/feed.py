"""Each output follows the store at its own pace, so a slow or dead one neither holds up analysis nor loses anything."""

import sqlite3
import threading
from collections.abc import Callable, Sequence

import structlog

from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.store import feeds
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room

_MAX_RETRY_S = 30

Deliver = Callable[[Sequence[sqlite3.Row]], None]


class UndeliveredError(Exception):
    """The receiver can't be reached for now."""


class Feed:
    """Delivers each row of `table` at least once and in order. A new output starts from now."""

    def __init__(
        self,
        name: str,
        table: feeds.Table,
        deliver: Deliver,
        db: Database,
        threads: Threads,
        metrics: Metrics,
        batch: int = 256,
    ) -> None:
        self._name, self._table, self._deliver, self._db, self._batch = name, table, deliver, db, batch
        self._cursor = feeds.cursor(db, name) or 0
        if feeds.cursor(db, name) is None:
            self._advance(feeds.last(db, table))
        metrics.pending.labels(name).set_function(lambda: max(0, feeds.last(db, table) - self._cursor))
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = threads.spawn(name, self._run)

    def wake(self) -> None:
        self._news.set()

    def close(self, timeout_s: float, may_wait: Callable[[], bool] = lambda: False) -> None:
        """Deliver what is left, for `timeout_s` past the end of `may_wait`. The rest waits for the next start."""
        self._closing.set()
        self._news.set()
        while self._thread.is_alive() and may_wait():
            self._thread.join(0.1)
        self._thread.join(timeout_s)

    def _run(self) -> None:
        retry_s = 0.0
        while True:
            self._news.clear()
            closing = self._closing.is_set()
            if not (rows := feeds.after(self._db, self._table, self._cursor, self._batch)):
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
                if closing:
                    return
                self._closing.wait(retry_s)
            else:
                if retry_s:
                    structlog.get_logger().info("output is back", output=self._name)
                retry_s = 0
                self._advance(rows[-1]["seq"])

    def _advance(self, seq: int) -> None:
        self._cursor = seq
        with if_room():
            feeds.advance(self._db, self._name, seq)
