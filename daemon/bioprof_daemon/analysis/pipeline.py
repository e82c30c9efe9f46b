"""The batching loop, which owns the encoder, and the thread that stores its results."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

from bioprof_daemon.analysis.writer import Writer
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Item, Slice
from bioprof_daemon.sources.inbox import Inbox
from bioprof_model.heard import HeardWindows
from bioprof_model.scorer import Scorer, start_hearing
from bioprof_model.support.machine import cores

_LINGER_S = 0.02

_MAX_UNSTORED = 3


class _Started(NamedTuple):
    items: Sequence[Item]
    scorer: Scorer
    wait: Callable[[], HeardWindows] | None
    began: float


class _Scored(NamedTuple):
    items: Sequence[Item]
    scorer: Scorer
    heard: HeardWindows | None


class Serves(Protocol):
    scorer: Scorer


class Pipeline:
    """Two batches are in the encoder at once, so that it never waits, while earlier ones are being stored."""

    def __init__(
        self,
        inbox: Inbox,
        serving: Serves,
        writer: Writer,
        threads: Threads,
        health: Health,
        metrics: Metrics,
        live: bool,
    ) -> None:
        self._inbox, self._serving, self._writer = inbox, serving, writer
        self._health, self._metrics, self._live = health, metrics, live
        self._places = threading.Semaphore(2)
        self._started: queue.SimpleQueue[_Started | None] = queue.SimpleQueue()
        self._scored: queue.Queue[_Scored | None] = queue.Queue(_MAX_UNSTORED)
        threads.spawn("batcher", self._batch)
        threads.spawn("collector", self._collect)
        self.thread = threads.spawn("writer", self._write)

    def _batch(self) -> None:
        while self._places.acquire() and (items := self._inbox.take(self._size(), _LINGER_S)):
            scorer, began = self._serving.scorer, time.monotonic()
            windows = [window for item in items if isinstance(item, Slice) for window in item.windows]
            with self._health.working("inference"):
                wait = start_hearing(scorer.runtime, windows) if windows else None
                self._started.put(_Started(items, scorer, wait, began))
        self._started.put(None)

    def _size(self) -> int:
        """On a CPU, live audio waits for the batches ahead of it, so those are kept to one window a core."""
        runtime = self._serving.scorer.runtime
        return min(cores(), runtime.batch_size) if self._live and runtime.device == "cpu" else runtime.batch_size

    def _collect(self) -> None:
        while started := self._started.get():
            with self._health.working("inference"):
                heard = started.wait() if started.wait else None
            if heard:
                self._metrics.inference.observe(time.monotonic() - started.began)
            self._places.release()
            self._scored.put(_Scored(started.items, started.scorer, heard))
            del started  # an idle daemon holds no audio, nor a replaced encoder
        self._scored.put(None)

    def _write(self) -> None:
        while self._write_waiting():
            pass

    def _write_waiting(self) -> bool:
        """Batches that have queued up are stored together, so that their clips are checked side by side."""
        waiting = [self._scored.get()]
        waiting += [self._scored.get() for _ in range(self._scored.qsize())]
        for scorer, group in groupby(filter(None, waiting), lambda scored: scored.scorer):
            batches = list(group)
            items = [item for batch in batches for item in batch.items]
            heard = [batch.heard for batch in batches if batch.heard]
            with self._health.working("storing events"):
                self._writer.write(items, HeardWindows.join(heard) if heard else None, scorer.model)
        return waiting[-1] is not None
