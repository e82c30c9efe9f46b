"""The bounded queue between the sources and the batching loop. Live audio goes first."""

import threading
from collections import deque

from bioprof_daemon.records import Item, Slice

_MAX_SAMPLES = 128 << 20
_MAX_ITEMS = 1024
_LIVE_WINDOWS_A_SOURCE = 8


def window_count(item: Item) -> int:
    return len(item.windows) if isinstance(item, Slice) else 0


class Inbox:
    def __init__(self, file_windows: int, live_sources: int) -> None:
        self._limits = _LIVE_WINDOWS_A_SOURCE * live_sources, file_windows
        self._live: deque[Item] = deque()
        self._files: deque[Item] = deque()
        self._live_slices = self._file_windows = self._file_samples = 0
        lock = threading.Lock()
        self._room, self._work = threading.Condition(lock), threading.Condition(lock)
        self._closed = self._files_refused = False
        self._wanted = 1

    def offer(self, *items: Item) -> bool:
        """Add live items, without waiting. False if there is no room."""
        with self._work:
            slices = sum(isinstance(item, Slice) for item in items)
            if len(self._live) > _MAX_ITEMS or (slices and self._live_slices >= self._limits[0]):
                return False
            self._live.extend(items)
            self._live_slices += slices
            self._work.notify()
            return True

    def put(self, items: list[Item]) -> None:
        """Add a file's items, waiting for room."""
        with self._room:
            self._room.wait_for(lambda: self._files_refused or not self._is_full())
            if not self._files_refused:
                self._files.extend(items)
                for item in items:
                    self._count(item, +1)
                if self._file_windows >= self._wanted or len(self._files) == len(items):
                    self._work.notify()

    def take(self, size: int, linger_s: float = 0) -> list[Item] | None:
        """About `size` windows, waiting up to `linger_s` to fill a batch of files. None once closed and empty."""
        with self._work:
            self._wanted = size
            self._work.wait_for(lambda: self._live or self._files or self._closed)
            self._work.wait_for(lambda: self._live or self._file_windows >= size or self._closed, linger_s)
            batch: list[Item] = []
            count = 0
            for queue in (self._live, self._files):
                while queue and (not count or count + window_count(queue[0]) <= size):
                    batch.append(item := queue.popleft())
                    count += window_count(item)
                    if queue is self._live:
                        self._live_slices -= isinstance(item, Slice)
                    else:
                        self._count(item, -1)
            self._room.notify_all()
            return batch or None

    def refuse_files(self) -> None:
        """For shutting down: what is dropped here is read again at the next start."""
        with self._room:
            self._files_refused = True
            self._files.clear()
            self._file_windows = self._file_samples = 0
            self._room.notify_all()

    def close(self) -> None:
        with self._work:
            self._closed = True
            self._work.notify()

    def _is_full(self) -> bool:
        return (
            self._file_windows >= self._limits[1] or self._file_samples > _MAX_SAMPLES or len(self._files) > _MAX_ITEMS
        )

    def _count(self, item: Item, sign: int) -> None:
        if isinstance(item, Slice):
            self._file_windows += sign * len(item.windows)
            self._file_samples += sign * len(item.windows) * len(item.windows[0].audio)
