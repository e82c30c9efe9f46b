"""The batching loop, which owns the encoder, and the thread that stores its results."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from bioprof_daemon.health import Health
from bioprof_daemon.inbox import Inbox
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.records import Item, Slice
from bioprof_daemon.writer import Writer
from bioprof_model.machine import cores
from bioprof_model.scorer import Scorer, Verdict

_LINGER_S = 0.02

_Started = tuple[Sequence[Item], Scorer, Callable[[], list[Verdict]], float]


class Serves(Protocol):
    scorer: Scorer


class Pipeline:
    """Two batches are in the encoder at once, so that it never waits, while a third is being stored."""

    def __init__(
        self, inbox: Inbox, serving: Serves, writer: Writer, health: Health, metrics: Metrics, live: bool
    ) -> None:
        self._inbox, self._serving, self._writer = inbox, serving, writer
        self._health, self._metrics, self._live = health, metrics, live
        self._places = threading.Semaphore(2)
        self._started: queue.SimpleQueue[_Started | None] = queue.SimpleQueue()
        self._scored: queue.Queue[tuple[Sequence[Item], Scorer, list[Verdict]] | None] = queue.Queue(1)
        health.spawn("batcher", self._batch)
        health.spawn("collector", self._collect)
        self.thread = health.spawn("writer", self._write)

    def _batch(self) -> None:
        while self._places.acquire() and (items := self._inbox.take(self._size(), _LINGER_S)):
            scorer, began = self._serving.scorer, time.monotonic()
            windows = [window for item in items if isinstance(item, Slice) for window in item.windows]
            with self._health.working("inference"):
                self._started.put((items, scorer, scorer.start(windows) if windows else list, began))
        self._started.put(None)

    def _size(self) -> int:
        """On a CPU, live audio waits for the batches ahead of it, so those are kept to one window a core."""
        runtime = self._serving.scorer.runtime
        return cores() if self._live and runtime.device == "cpu" else runtime.batch_size

    def _collect(self) -> None:
        while started := self._started.get():
            items, scorer, wait, began = started
            with self._health.working("inference"):
                verdicts = wait()
            if verdicts:
                self._metrics.inference.observe(time.monotonic() - began)
            self._places.release()
            self._scored.put((items, scorer, verdicts))
            del started, items, scorer, wait  # an idle daemon holds no audio, nor a replaced encoder
        self._scored.put(None)

    def _write(self) -> None:
        while scored := self._scored.get():
            with self._health.working("storing events"):
                self._writer.write(scored[0], scored[2], scored[1].bundle, scored[1].runtime.encoder)
            del scored
