"""File system events for one folder. They are only hints: a rescan finds whatever they miss."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from bioprof_daemon.sources.tree import is_recording

_WRITES = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileClosedEvent, events.FileMovedEvent]
_ARRIVALS = [events.DirCreatedEvent, events.DirMovedEvent]


class Hints(events.FileSystemEventHandler):
    """The paths that are worth a look, and the files that a writer still has open."""

    def __init__(self) -> None:
        self._paths: set[bytes] = set()
        self._open: set[bytes] = set()
        self._lock = threading.Lock()
        self._observer: BaseObserver | None = None

    def follow(self, folder: Path) -> None:
        observer = Observer()
        observer.schedule(self, str(folder), recursive=True, event_filter=[*_WRITES, *_ARRIVALS])
        observer.start()
        self._observer = observer

    def stop(self) -> None:
        if self._observer:
            with suppress(OSError):
                self._observer.stop()
            self._observer = None

    def add(self, path: bytes) -> None:
        with self._lock:
            self._paths.add(path)

    def take(self) -> list[bytes]:
        with self._lock:
            paths, self._paths = self._paths, set()
        return sorted(paths)

    def is_open(self, path: bytes) -> bool:
        return path in self._open

    def forget_all_but(self, present: set[bytes]) -> None:
        with self._lock:
            self._open &= present

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.fsencode(event.dest_path or event.src_path)
        if event.is_directory or is_recording(path):
            is_written = isinstance(event, events.FileModifiedEvent) and not _is_old(path)
            with self._lock:
                self._paths.add(path)
                if is_written:
                    self._open.add(path)
                else:
                    self._open.discard(os.fsencode(event.src_path))


def _is_old(path: bytes) -> bool:
    """Whether a modification only set the file's times or mode, as copying tools do after closing it."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (the path is bytes)
    except OSError:
        return True
    return stat.st_mtime_ns != stat.st_ctime_ns
