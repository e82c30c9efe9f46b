"""Reading files in order of urgency, a little of each at a time, so that new audio never waits for a backlog."""

import heapq
import threading
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Item
from bioprof_daemon.sources.inbox import Inbox
from bioprof_daemon.sources.reader import FileVisit, Reader
from bioprof_model.audio import WAV_SUFFIXES
from bioprof_model.audio.parallel import decoder_count
from bioprof_model.support.machine import cores

_TURN = 8
"""Items read from a file before a more urgent one may take over."""
_MAX_PAUSED = 16
_MAX_WAV_READERS = 3

_Job = tuple[Any, int, FileVisit, Iterator[Item] | None]


class Schedule:
    """A thread that reads WAV runs Python, so a few are enough and more would contend. One that reads a compressed
    file mostly waits for its decoder, so on a large machine those files have a lane of their own."""

    def __init__(self, reader: Reader, inbox: Inbox, threads: Threads, health: Health) -> None:
        self._health = health
        self._plain = _Lane(reader, inbox, threads, health, min(_MAX_WAV_READERS, max(1, cores() // 2)))
        self._compressed = _Lane(reader, inbox, threads, health, decoder_count()) if decoder_count() else self._plain

    def add(self, visit: FileVisit, rank: Any) -> None:
        """The lowest rank goes first, and equal ones in the order that they were added."""
        visit.progressed = self._health.progressed
        (self._plain if visit.path.suffix.lower() in WAV_SUFFIXES else self._compressed).add(visit, rank)


class _Lane:
    def __init__(self, reader: Reader, inbox: Inbox, threads: Threads, health: Health, readers: int) -> None:
        self._reader, self._inbox, self._threads, self._health = reader, inbox, threads, health
        self._new: list[_Job] = []
        self._paused: list[_Job] = []
        self._serial, self._changed = count(), threading.Condition()
        for _ in range(readers):
            threads.spawn("reader", self._work)

    def add(self, visit: FileVisit, rank: Any) -> None:
        with self._changed:
            heapq.heappush(self._new, (rank, next(self._serial), visit, None))
            self._changed.notify()

    def _work(self) -> None:
        while not self._threads.stopping.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self._new or self._paused)
                may_begin = self._new and len(self._paused) < _MAX_PAUSED
                begin = may_begin and (not self._paused or self._new[0] < self._paused[0])
                rank, serial, visit, items = heapq.heappop(self._new if begin else self._paused)
            items = items or self._reader.read(visit)
            with self._health.working("reading a file"):
                turn = list(islice(items, _TURN))
            self._inbox.put(turn)
            if len(turn) == _TURN:
                with self._changed:
                    heapq.heappush(self._paused, (rank, serial, visit, items))
                    self._changed.notify()
