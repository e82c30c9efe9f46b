"""Keeps clips and embeddings within their caps. It has a thread of its own, so no backlog can starve it."""

import os
import shutil
import time

from bioprof_daemon.health import Health
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.clips import PER_CLASS_AND_DAY, PER_GROUP, clip_path
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.patience import if_room

_EVERY_S, _STRAYS_EVERY_S, _STRAY_AGE_S = 5, 600, 600
_ROW_OVERHEAD_BYTES = 100
_STEP = 5_000


class Janitor:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._last_clip = self._strays_due = 0.0

    def run(self, health: Health) -> None:
        while True:
            self.tidy()
            if health.stopping.wait(_EVERY_S):
                return

    def tidy(self) -> None:
        with if_room():
            self._trim_clips()
            self._trim_embeddings()
        if time.monotonic() >= self._strays_due:
            self._remove_strays()
            self._strays_due = time.monotonic() + _STRAYS_EVERY_S

    def _trim_clips(self) -> None:
        """Dropped clips go first, then the least of the fullest buckets, then the oldest. Labelled ones never do."""
        db = self._db
        short = self._settings.min_free_mb * 1e6 - shutil.disk_usage(db.state_dir).free
        last = db.value("SELECT coalesce(max(event), 0) FROM clips")
        if short <= 0 and last == self._last_clip:
            return
        excess = max(short, db.value("SELECT total(bytes) FROM clips") - self._settings.clips_mb * 1e6)
        candidates = db.execute("""
            SELECT event, name, bytes, bucket, label,
                   row_number() OVER (PARTITION BY bucket, label ORDER BY merit DESC) AS place
            FROM clips WHERE coalesce(label, '') = '' ORDER BY label IS NULL, place DESC, event
        """).fetchall()
        for clip in candidates:
            quota = 2 * PER_GROUP if clip["bucket"].startswith("group") else PER_CLASS_AND_DAY
            if excess > 0 or (clip["label"] is None and clip["place"] > quota):
                excess -= clip["bytes"]
                # Under the write lock, so that nobody labels it meanwhile; the file first, as the row may need room.
                with db.transaction():
                    if db.value("SELECT coalesce(label, '') = '' FROM clips WHERE event = ?", clip["event"]):
                        clip_path(db, clip["name"]).unlink(missing_ok=True)
                        db.execute("DELETE FROM clips WHERE event = ?", clip["event"])
        self._last_clip = last

    def _trim_embeddings(self) -> None:
        """The oldest go first. SQLite reuses their pages."""
        db = self._db
        newest = db.execute("SELECT event, length(vector) FROM embeddings ORDER BY event DESC LIMIT 1").fetchone()
        if newest:
            page = db.value("PRAGMA page_size")
            row_bytes = page / max(1, page // (newest[1] + _ROW_OVERHEAD_BYTES)) + _ROW_OVERHEAD_BYTES / 2
            too_old = newest[0] - int(self._settings.embeddings_mb * 1e6 / max(row_bytes, newest[1]))
            while (oldest := db.value("SELECT min(event) FROM embeddings")) and oldest <= too_old:
                db.execute("DELETE FROM embeddings WHERE event <= ?", min(too_old, oldest + _STEP))

    def _remove_strays(self) -> None:
        """Files whose rows were never committed, or were taken back."""
        kept = {clip_path(self._db, name).name for (name,) in self._db.execute("SELECT name FROM clips")}
        with os.scandir(self._db.clips_dir) as entries:
            strays = [self._db.clips_dir / entry.name for entry in entries if entry.name not in kept]
        for path in strays:
            is_ours = path.suffix == ".wav" and len(path.stem) == 20 and not path.stem.strip("0123456789abcdef")
            if is_ours and path.exists() and time.time() - path.stat().st_mtime > _STRAY_AGE_S:
                path.unlink(missing_ok=True)
