"""Which stored recording a file is, if any: the same one grown or renamed, or a new one."""

import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bioprof_daemon.records import Recording, short_hash
from bioprof_daemon.sources.body import Body, open_body
from bioprof_daemon.sources.timestamps import METADATA
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from bioprof_model.errors import AudioError


class NotYetError(Exception):
    """The file may be one that is still being analysed under its old name."""


def signature(stat: os.stat_result) -> str:
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class Identities:
    """Matches files to recordings. A recording is claimed from its match until its last note is stored."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._claimed: dict[str, Recording] = {}

    def claim(self, found: Recording, body: Body | None) -> Recording | None:
        """The stored recording that the file `found` continues, else None. `body` is None if it is unreadable."""
        with self._lock:
            stored = next((old for old in self._candidates(found, body) if _is_same(old, found, body)), None)
            if stored and stored.key in self._claimed:
                raise NotYetError
            if not stored and body and self._may_be_claimed(found, body):
                raise NotYetError
            if stored:
                self._claimed[stored.key] = found
            return stored

    def name(self, found: Recording) -> Recording:
        """Give a new recording its key, which is the same wherever the watched folder is."""
        with self._lock:
            key = found.key
            while key in self._claimed or recordings.with_key(self._db, key):
                key = short_hash(key)
            self._claimed[key] = found
            return replace(found, key=key)

    def release(self, key: str) -> None:
        with self._lock:
            self._claimed.pop(key, None)

    def _candidates(self, found: Recording, body: Body | None) -> Iterator[Recording]:
        if not recordings.has_relatives(self._db, found):  # as for most files, so one query settles it
            return
        yield from recordings.at_path(self._db, found.path)
        if body:
            candidates = recordings.with_head(self._db, found)
            yield from (old for old in candidates if old.path != found.path and _has_left(old, found))

    def _may_be_claimed(self, found: Recording, body: Body) -> bool:
        """A file renamed before its first note was stored is in no row yet."""
        return any(
            old.head == found.head and old.path != found.path and _has_left(old, found) and _is_same(old, found, body)
            for old in self._claimed.values()
        )


def _is_same(old: Recording, found: Recording, body: Body | None) -> bool:
    if old.path == found.path and not old.next_window:
        return True
    if body is None or not body.continues(old):
        return False
    if old.start != found.start and old.time_source == found.time_source and old.time_source in METADATA:
        return False
    if old.path == found.path:
        return True
    # A dead microphone writes the same silence again and again, under new names and with new times.
    (old_size, old_mtime, _), (size, mtime, _) = old.signature.split(), found.signature.split()
    is_later_twin = old.time_source == found.time_source == "name" and old.start != found.start and old_mtime != mtime
    return not is_later_twin and (old.inode == found.inode or old_size == size or old.outcome == "reading")


def _has_left(old: Recording, found: Recording) -> bool:
    """Whether the recording is no longer at its path. While it is, a file like it is a copy, and counts by itself."""
    if old.path is None:
        return True
    path = Path(os.fsdecode(old.path))
    here = Path(os.fsdecode(found.path or b""))
    try:
        if path.name == here.name and path.parent.samefile(here.parent):  # the same folder by another route
            return True
        if signature(path.stat()) == old.signature:
            return False
        with open_body(path) as body:
            return not body.continues(old)
    except (OSError, AudioError):
        return True
