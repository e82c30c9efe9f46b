"""Finding the recordings under a folder, by scanning it and from file system events.

Events are only hints: a rescan finds whatever they miss. Paths are bytes, because pathlib would triple its cost.
"""

import os
import stat as kinds
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import structlog
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from bioprof_model.audio import PROPRIETARY_SUFFIXES, SUFFIXES
from bioprof_model.support.files import printable

_SUFFIXES = tuple(suffix.encode() for suffix in SUFFIXES | PROPRIETARY_SUFFIXES)
_SYSTEM_FOLDERS = (b"$RECYCLE.BIN", b"System Volume Information", b"lost+found", b"@eaDir", b"__MACOSX")
_MAX_REPORTED, _MAX_SUFFIXES = 1000, 30
_WRITES = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileClosedEvent, events.FileMovedEvent]
_ARRIVALS = [events.DirCreatedEvent, events.DirMovedEvent]


def is_recording(path: bytes) -> bool:
    return path.lower().endswith(_SUFFIXES)


class Tree:
    def __init__(self, root: Path, excluded: Iterable[Path], progressed: Callable[[], None]) -> None:
        """The `excluded` folders are left out where they lie inside `root`."""
        self.root, self._progressed = os.fsencode(root), progressed
        self._excluded = {
            os.fsencode(path.resolve()) for path in excluded if not root.resolve().is_relative_to(path.resolve())
        }
        self.unreadable: dict[bytes, str] = {}
        """With the reason."""
        self.passed_over: dict[str, int] = {}
        """How many files of each other suffix the last whole scan met."""

    def files(self, top: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
        """At or under `top`, following links."""
        parts = os.path.relpath(top, self.root).split(b"/") if top != self.root else []
        is_excluded = (os.path.realpath(top) + b"/").startswith(tuple(path + b"/" for path in self._excluded))
        stack, entered = [] if is_excluded or any(map(_is_ignored, parts)) else [top], set(self._excluded)
        others = Counter[bytes]()
        while stack:
            self._progressed()
            path = stack.pop()
            try:
                stat = os.stat(path)  # noqa: PTH116 (see above)
                if kinds.S_ISREG(stat.st_mode) and is_recording(path):
                    yield path, stat
                elif kinds.S_ISREG(stat.st_mode):
                    others[os.path.splitext(path)[1].lower()] += 1  # noqa: PTH122 (see above)
                elif kinds.S_ISDIR(stat.st_mode) and (real := os.path.realpath(path)) not in entered:
                    entered.add(real)
                    with os.scandir(path) as entries:
                        # Links are taken last, so that a folder is met under its own name first.
                        ordered = sorted(entries, key=lambda entry: not entry.is_symlink())
                    if path in self.unreadable:
                        self.unreadable = {other: why for other, why in self.unreadable.items() if other != path}
                    stack += [entry.path for entry in ordered if not _is_ignored(entry.name)]
            except FileNotFoundError:
                pass
            except OSError as error:
                if path not in self.unreadable and len(self.unreadable) < _MAX_REPORTED:
                    self.unreadable = self.unreadable | {path: f"it can't be looked into ({error.strerror})"}
                    name = printable(os.fsdecode(path))
                    structlog.get_logger().warning("can't look inside", path=name, reason=error.strerror)
        if top == self.root:
            commonest = others.most_common(_MAX_SUFFIXES)
            self.passed_over = {printable(os.fsdecode(suffix)) or "(none)": count for suffix, count in commonest}


def _is_ignored(name: bytes) -> bool:
    return name.startswith(b".") or name in _SYSTEM_FOLDERS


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
