"""Watching a folder: deciding when each file in it is ready for a visit."""

import os
import stat as kinds
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from bioprof_daemon.config.settings import Folder, Settings
from bioprof_daemon.monitoring.source_states import SourceStates
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Signature
from bioprof_daemon.sources.identity import is_spare, signature
from bioprof_daemon.sources.reader import FileVisit
from bioprof_daemon.sources.scanning import Hints, Tree
from bioprof_model.support.files import printable

_NAMED = 20
_TICK_S, _FOLLOW_S, _RETRY_S = 0.25, 2, 60
_MIN_RESCAN_S, _RESCAN_REST = 3, 150
"""A rescan is followed by this many times its own processor time of rest."""

_log = structlog.get_logger()


@dataclass(slots=True)
class _Waiting:
    """A file with work left in it. Times are monotonic."""

    signature: Signature | None
    changed: float
    due: float
    rank: tuple[float, ...]
    size: int
    grew: bool = False


class Directory:
    def __init__(
        self,
        folder: Folder,
        settled: dict[bytes, Signature],
        settings: Settings,
        schedule: Callable[[FileVisit, tuple[float, ...]], None],
        threads: Threads,
        health: Health,
        states: SourceStates,
    ) -> None:
        """`settled` holds the signatures of the files that the store has finished with."""
        self._folder, self._settings, self._schedule = folder, settings, schedule
        self._threads, self._health, self._states, self._settled = threads, health, states, settled
        others = [settings.state_dir, settings.state_dir / "clips", *(other.path for other in settings.watch)]
        self._tree = Tree(folder.path, others, health.progressed)
        self._waiting: dict[bytes, _Waiting] = {}
        self._visiting: dict[bytes, _Waiting] = {}
        self._hints, self._lock = Hints(), threading.RLock()
        self._watched: tuple[int, int] | None = None
        self._began = time.monotonic()
        self._errors = 0
        self._unreadable: dict[bytes, str] = {}
        self.deferred = False
        """Whether a file from `take_all` had to wait for its twin, and needs another round."""

    @property
    def backlog(self) -> int:
        return len(self._waiting) + len(self._visiting)

    @property
    def had_errors(self) -> bool:
        return bool(self._errors or self._tree.unreadable)

    def report(self) -> dict[str, Any]:
        """For `bioprof status` and the page."""
        with self._lock:
            self._unreadable = {path: why for path, why in self._unreadable.items() if os.path.lexists(path)}
            unreadable = self._tree.unreadable | self._unreadable
        named = [[printable(os.fsdecode(path)), why] for path, why in sorted(unreadable.items())[:_NAMED]]
        backlog = self.backlog - len(self._unreadable.keys() & self._waiting.keys())
        return {
            "name": self._folder.name,
            "backlog": backlog,
            "unreadable": named,
            "unreadable_count": len(unreadable),
            "passed_over": self._tree.passed_over,
        }

    def watch(self) -> None:
        rescan_at, first = 0.0, True
        while not self._threads.stopping.wait(0 if first else _TICK_S):
            with self._health.working("scanning a folder"):
                if self._follow_root() or time.monotonic() >= rescan_at:
                    began = time.thread_time()
                    self._scan(self._tree.root, first)
                    rescan_at = time.monotonic() + max(_MIN_RESCAN_S, _RESCAN_REST * (time.thread_time() - began))
                    first = False
                for path in self._hints.take():
                    self._scan(path)
                self._dispatch()
        self._hints.stop()

    def take_all(self) -> int:
        """For --once: queue every file as it is now. Returns how many needed nothing."""
        self.deferred = False
        files = list(self._tree.files(self._tree.root))
        todo = sorted((path for path, stat in files if self._settled.get(path) != signature(stat)), key=self._order)
        for path in todo:
            self._visit(path, _Waiting(None, 0, 0, (), 0), settled=True, abandoned=True)
        return len(files) - len(todo)

    def _order(self, path: bytes) -> tuple[bool, int, bytes]:
        """Of two files with the same audio, the first that is read gives the recorder."""
        return is_spare(path, self._tree.root), path.count(b"/"), path

    def _follow_root(self) -> bool:
        """Keep the observer on whatever is mounted at the folder now. Returns whether that has changed."""
        try:
            stat = self._folder.path.stat()
            identity = (stat.st_dev, stat.st_ino) if kinds.S_ISDIR(stat.st_mode) else None
        except OSError:
            identity = None
        state = "ok" if identity else "gone"
        self._states.set(self._folder.name, state, "the folder isn't there; waiting for it")
        if identity == self._watched:
            return False
        self._hints.stop()
        self._watched = identity
        if identity:
            try:
                self._hints.follow(self._folder.path)
            except OSError as error:
                _log.warning("no file events; relying on rescans", source=self._folder.name, reason=error.strerror)
        return True

    def _scan(self, top: bytes, first: bool = False) -> None:
        now, seen = time.monotonic(), set()
        for path, stat in self._tree.files(top):
            seen.add(path)
            if self._settled.get(path) != signature(stat):
                self._notice(path, stat, now, first)
        if top == self._tree.root:  # forget what has gone, so that memory follows the folder
            self._hints.forget_all_but(seen)
            with self._lock:
                for path in self._settled.keys() - seen:
                    del self._settled[path]

    def _notice(self, path: bytes, stat: os.stat_result, now: float, first: bool = False) -> None:
        with self._lock:
            known = self._waiting.get(path)
            if path in self._visiting or (known and known.signature == signature(stat)):
                return
            if known:
                known.signature, known.changed = signature(stat), now
                known.grew, known.size = stat.st_size > known.size, stat.st_size
                known.due = min(known.due, now + self._settings.settle_s)
                return
            age = max(0, time.time() - stat.st_ctime)
            is_recent = abs(time.time() - stat.st_mtime) < self._settings.fresh_s
            # Recently written files go first; within each kind, the last to arrive does.
            rank = (not is_recent, self._began - now if not first else 0)
            due = now - age + self._settings.settle_s
            self._waiting[path] = _Waiting(signature(stat), now - age, due, rank, stat.st_size)

    def _dispatch(self) -> None:
        now = time.monotonic()
        with self._lock:
            due = [path for path, waiting in self._waiting.items() if waiting.due <= now]
        for path in sorted(due, key=self._order):
            self._health.progressed()
            try:
                self._notice(path, os.stat(path), now)  # noqa: PTH116 (the path is bytes)
            except OSError:
                del self._waiting[path]
                continue
            waiting = self._waiting[path]
            quiet_s = now - waiting.changed
            abandoned = quiet_s >= max(self._settings.unfinished_s, self._settings.settle_s)
            settled = quiet_s >= self._settings.settle_s and not self._hints.is_open(path)
            if abandoned or settled or waiting.grew:
                self._visit(path, waiting, settled, abandoned)
            else:
                waiting.due = now + _TICK_S

    def _visit(self, path: bytes, waiting: _Waiting, settled: bool, abandoned: bool) -> None:
        def finished(visit: FileVisit) -> None:
            with self._lock:
                self._errors += bool(visit.error)
                self._unreadable.pop(path, None)
                if visit.error:
                    self._unreadable[path] = visit.error
                self.deferred |= visit.deferred
                if visit.recording and visit.recording.outcome != "reading":
                    self._settled[path] = visit.recording.signature
                    self._hints.add(path)  # it may have changed meanwhile
                elif waiting.rank:
                    now = time.monotonic()
                    last_chance = max(now + _FOLLOW_S, waiting.changed + self._settings.unfinished_s)
                    waiting.due = now + _RETRY_S if visit.error else last_chance if settled else now + _FOLLOW_S
                    waiting.grew = False
                    self._waiting[path] = waiting
                    self._hints.add(path)
                del self._visiting[path]

        with self._lock:
            self._visiting[path] = waiting
            self._waiting.pop(path, None)
        visit = FileVisit(
            self._folder, Path(os.fsdecode(path)), settled, abandoned, waiting.signature, finished=finished
        )
        self._schedule(visit, waiting.rank)
