"""Saved clips. Each is one window's audio, and serves every event in it."""

import re
import shutil
import sqlite3
import stat
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import structlog

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import short_hash
from bioprof_daemon.store import attaching
from bioprof_daemon.store.database import Database
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.support.arrays import Floats
from bioprof_model.support.files import sync

PER_GROUP, PER_CLASS_AND_DAY = 60, 3
"""Unreviewed clips."""
_ENOUGH_TO_TEACH = 12


def teaches(table: str = "labels") -> str:
    """SQL for whether a label names a sound or rejects a detection. Its clip is then kept for good."""
    return f"({table}.name > ' ' OR ({table}.name = '' AND {table}.about NOT IN ('unknown', 'background')))"


_UNLABELLED = f"NOT EXISTS (SELECT 1 FROM labels WHERE labels.clip = clips.name AND {teaches()})"


class Saved(NamedTuple):
    name: str
    recording: str
    """Its key."""
    channel: int
    offset_s: float
    duration_s: float
    bytes: int
    checksum: int
    is_sample: bool = False


class Bucket(NamedTuple):
    """Unreviewed clips compete within a group, or within a class and day."""

    group: int | None
    label: str | None = None
    day: int | None = None
    band: int | None = None
    """For the sample that is kept of live audio: a quarter of the day, times ten, plus a tenth of the scores."""


def clip_path(db: Database, name: str) -> Path:
    return db.clips_dir / f"{name}.wav"


def has_room(db: Database, settings: Settings) -> bool:
    return bool(settings.clips_mb) and shutil.disk_usage(db.state_dir).free >= settings.min_free_mb * 1e6


def write(db: Database, audio: Floats, key: str, channel: int, end_s: float, is_sample: bool = False) -> Saved | None:
    """The file alone, of 32 kHz audio that ends at `end_s` in the recording `key`. `insert` its row afterwards."""
    name, encoded, peak = short_hash(key, channel, end_s, time.time_ns()), BytesIO(), float(np.abs(audio).max())
    soundfile.write(encoded, audio / max(1, peak), SAMPLE_RATE, "PCM_16" if peak > 0.003 else "PCM_24", format="WAV")
    try:
        size = clip_path(db, name).write_bytes(encoded.getbuffer())
    except OSError as error:
        structlog.get_logger().warning("clip not saved", reason=error.strerror)
        return None
    duration_s = len(audio) / SAMPLE_RATE
    return Saved(
        name, key, channel, round(end_s - duration_s, 3), duration_s, size, zlib.crc32(encoded.getbuffer()), is_sample
    )


def add_later(db: Database, clip: Saved) -> None:
    """For a window whose events are stored already."""
    with db.transaction() as connection:
        recording = db.value("SELECT id FROM recordings WHERE key = ?", clip.recording)
        insert(connection, [clip], {clip.recording: recording})
        attaching.attach(connection, recording)


def insert(connection: sqlite3.Connection, clips: Iterable[Saved], ids: dict[str, int]) -> None:
    rows = ((name, ids[key], *rest) for name, key, *rest in clips)
    connection.executemany("INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)


def merits(db: Database, bucket: Bucket) -> list[float]:
    """Of the unreviewed clips in it: likeness to the group, or knownness."""
    held = """SELECT coalesce(likeness, knownness) FROM events INDEXED BY events_group_clips
              WHERE clip IS NOT NULL AND shown AND reviewed IS NULL AND group_id IS ?"""
    if bucket.day is None:
        return [merit for (merit,) in db.execute(held, bucket.group)]
    within = " AND nearest = ? AND hour >= ?3 AND hour < ?3 + 24"
    return [merit for (merit,) in db.execute(held + within, None, bucket.label, 24 * bucket.day)]


def sampled(db: Database, bucket: Bucket) -> list[tuple[int, float]]:
    """The hour and knownness of each clip of a class and day."""
    held = """SELECT hour, knownness FROM events INDEXED BY events_group_clips WHERE clip IS NOT NULL AND shown
              AND group_id IS NULL AND nearest = ?1 AND hour >= ?2 * 24 AND hour < ?2 * 24 + 24"""
    return db.execute(held, bucket.label, bucket.day).fetchall()


def exists(db: Database, name: str) -> bool:
    return bool(db.value("SELECT 1 FROM clips WHERE name = ?", name))


def names(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM clips")}


def totals(db: Database) -> tuple[int, float]:
    """The number and bytes of those that have no name from a person. The others count towards no cap."""
    count, size = db.execute(f"SELECT count(*), total(bytes) FROM clips WHERE {_UNLABELLED}").fetchone()
    return count, size


def audible_events(db: Database) -> list[int]:
    return [seq for (seq,) in db.execute("SELECT seq FROM events WHERE clip IS NOT NULL AND reviewed IS NOT ''")]


def expendable(db: Database) -> list[sqlite3.Row]:
    """The clips that have no name from a person, in the order in which they should go.

    First come those that no current event needs, then what groups have beyond enough to teach, then whole buckets,
    the longest without a new clip first. Each has its `name`, `bytes`, and whether it `is_surplus` in all its buckets.
    """
    ranked = f"""
        WITH places AS (
            SELECT clip, iif(group_id IS NULL, {PER_CLASS_AND_DAY}, {2 * PER_GROUP}) AS quota,
                   row_number() OVER (bucket ORDER BY coalesce(likeness, knownness) DESC) AS place,
                   max(clips.rowid) OVER bucket AS latest
            FROM events JOIN clips ON clips.name = clip WHERE clip IS NOT NULL AND shown AND reviewed IS NULL
            WINDOW bucket AS (PARTITION BY group_id, iif(group_id, '', nearest), iif(group_id, 0, hour / 24))
        ), best AS (
            SELECT clip, min(place) AS place, max(latest) AS latest, min(place > quota) AS is_surplus
            FROM places GROUP BY clip
        )
        SELECT name, bytes, is_surplus AND NOT is_sample AS is_surplus
        FROM clips LEFT JOIN best ON clip = name WHERE {_UNLABELLED}
        ORDER BY place IS NULL DESC, 3 DESC, max(place, {_ENOUGH_TO_TEACH}) DESC, latest, place DESC"""
    return db.execute(ranked).fetchall()


def remove(db: Database, name: str) -> None:
    """Under the write lock, so that nobody labels it meanwhile; the file first, as the row may need room."""
    with db.transaction():
        if not db.value(f"SELECT 1 FROM labels WHERE clip = ? AND {teaches()}", name):
            clip_path(db, name).unlink(missing_ok=True)
            db.execute("UPDATE events SET clip = NULL WHERE clip = ?", name)
            db.execute("DELETE FROM clips WHERE name = ?", name)


def keep_for_good(db: Database, names: Iterable[str]) -> None:
    """Before they are labelled: sync them to the disk, and make them read-only, which `strays` respects."""
    for path in (clip_path(db, name) for name in names):
        with suppress(FileNotFoundError):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)
            sync(path)
    sync(db.clips_dir)


def strays(db: Database) -> list[Path]:
    """Files of ours that no row accounts for, and that were never labelled as far as can be told."""
    kept = names(db) | {clip for (clip,) in db.execute(f"SELECT clip FROM labels WHERE {teaches()}")}
    ours = (path for path in db.clips_dir.iterdir() if re.fullmatch(r"[0-9a-f]{20}\.wav", path.name))
    return [path for path in ours if path.stem not in kept and path.stat().st_mode & stat.S_IWUSR]


def forget_missing(db: Database) -> None:
    """An older copy of the store refers to unreviewed clips that have gone since."""
    present = {path.stem for path in db.clips_dir.iterdir()}
    for name in names(db) - present:
        remove(db, name)
