"""Keeps clips and what was heard within their caps, on a thread of its own, so that no backlog can starve it."""

import shutil
import time
from contextlib import suppress

import structlog

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.store import blocks, clips, heard
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room

_EVERY_S, _STRAYS_EVERY_S, _STRAY_AGE_S = 5, 600, 600
_BLOCKS_A_TURN = 20
_DISK_SHARE = 0.5
"""What was heard may take this much of the room that there would be without it."""
_HEADROOM_BYTES = 32e6


class Janitor:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._clip_totals, self._strays_due, self._has_warned = (0, 0.0), 0.0, False

    def run(self, threads: Threads) -> None:
        while True:
            self.tidy()
            if threads.stopping.wait(_EVERY_S):
                return

    def tidy(self) -> None:
        with if_room():
            self._trim_clips()
            self._trim_heard()
            blocks.make_missing(self._db, _BLOCKS_A_TURN)
        if time.monotonic() >= self._strays_due:
            self._remove_strays()
            self._strays_due = time.monotonic() + _STRAYS_EVERY_S

    def _trim_clips(self) -> None:
        short = self._settings.min_free_mb * 1e6 - shutil.disk_usage(self._db.state_dir).free
        if short <= 0 and clips.totals(self._db) == self._clip_totals:
            return
        self._clip_totals = clips.totals(self._db)
        excess = max(short, self._clip_totals[1] - self._settings.clips_mb * 1e6)
        for name, size, is_surplus in clips.expendable(self._db):
            if excess > 0 or is_surplus:
                excess -= size
                clips.remove(self._db, name)

    def _trim_heard(self) -> None:
        """The store's file never shrinks, so past its share of the disk only enough goes to keep it from growing."""
        used = heard.used_bytes(self._db)
        if self._settings.embeddings_mb is not None:
            keep = self._settings.embeddings_mb * 1e6
        else:
            reusable = heard.reusable_bytes(self._db)
            share = _DISK_SHARE * (shutil.disk_usage(self._db.state_dir).free + reusable + used)
            keep = max(share, used + reusable - _HEADROOM_BYTES)
        if used > keep:
            heard.trim(self._db, keep)
            if keep and not self._has_warned:
                self._has_warned = True
                reason = "reanalysing them will need their audio; free some space, or raise `embeddings_mb`"
                structlog.get_logger().warning("the oldest windows are no longer kept", reason=reason)

    def _remove_strays(self) -> None:
        """Files whose rows were never committed."""
        with suppress(FileNotFoundError):
            for path in clips.strays(self._db):
                if time.time() - path.stat().st_mtime > _STRAY_AGE_S:
                    path.unlink()
