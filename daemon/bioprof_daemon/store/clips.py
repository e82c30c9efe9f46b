"""Saved clips. Each is one window's audio, and serves every event in it."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bioprof_daemon.store.database import Database
from bioprof_model.audio import WINDOW_S

PER_GROUP, PER_CLASS_AND_DAY = 60, 3
"""Unreviewed clips."""


class Saved(NamedTuple):
    name: str
    recording: str
    """Its key."""
    channel: int
    offset_s: float
    duration_s: float
    bytes: int


class Bucket(NamedTuple):
    """Unreviewed clips compete within a group, or within a class and day."""

    group: int | None
    label: str | None = None
    day: int | None = None


def clip_path(db: Database, name: str) -> Path:
    return db.clips_dir / f"{name}.wav"


def insert(connection: sqlite3.Connection, clips: Iterable[Saved], ids: dict[str, int]) -> None:
    rows = ((name, ids[key], *rest) for name, key, *rest in clips)
    connection.executemany("INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?)", rows)


def merits(db: Database, bucket: Bucket) -> list[float]:
    """Of the unreviewed clips in it: likeness to the group, or knownness."""
    held = """SELECT coalesce(likeness, knownness) FROM events INDEXED BY events_group_clips
              WHERE clip IS NOT NULL AND shown AND reviewed IS NULL AND group_id IS ?"""
    if bucket.day is None:
        return [merit for (merit,) in db.execute(held, bucket.group)]
    within = " AND nearest = ? AND hour >= ?3 AND hour < ?3 + 24"
    return [merit for (merit,) in db.execute(held + within, None, bucket.label, 24 * bucket.day)]


def exists(db: Database, name: str) -> bool:
    return bool(db.value("SELECT 1 FROM clips WHERE name = ?", name))


def names(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM clips")}


def totals(db: Database) -> tuple[int, float]:
    """Their number and bytes."""
    count, size = db.execute("SELECT count(*), total(bytes) FROM clips").fetchone()
    return count, size


def audible_events(db: Database) -> list[int]:
    return [seq for (seq,) in db.execute("SELECT seq FROM events WHERE clip IS NOT NULL AND reviewed IS NOT ''")]


def expendable(db: Database) -> list[sqlite3.Row]:
    """The clips that have no name from a person, in the order in which they should go.

    First come those that no current event needs, then the least of the fullest buckets, then the oldest. Each has its
    `name`, `bytes`, and whether it `is_surplus` in every bucket that it is in.
    """
    ranked = f"""
        WITH places AS (
            SELECT clip, iif(group_id IS NULL, {PER_CLASS_AND_DAY}, {2 * PER_GROUP}) AS quota, row_number() OVER (
                PARTITION BY group_id, iif(group_id IS NULL, nearest, ''), iif(group_id IS NULL, hour / 24, 0)
                ORDER BY coalesce(likeness, knownness) DESC
            ) AS place
            FROM events WHERE clip IS NOT NULL AND shown AND reviewed IS NULL
        ), best AS (SELECT clip, min(place) AS place, min(place > quota) AS is_surplus FROM places GROUP BY clip)
        SELECT name, bytes, is_surplus FROM clips LEFT JOIN best ON clip = name
        WHERE NOT EXISTS (SELECT 1 FROM labels WHERE labels.clip = clips.name AND labels.name > '')
        ORDER BY place IS NULL DESC, place DESC, clips.rowid"""
    return db.execute(ranked).fetchall()


def remove(db: Database, name: str) -> None:
    """Under the write lock, so that nobody labels it meanwhile; the file first, as the row may need room."""
    with db.transaction():
        if not db.value("SELECT 1 FROM labels WHERE clip = ? AND name > ''", name):
            clip_path(db, name).unlink(missing_ok=True)
            db.execute("UPDATE events SET clip = NULL WHERE clip = ?", name)
            db.execute("DELETE FROM clips WHERE name = ?", name)


def attach(connection: sqlite3.Connection, recording: int) -> None:
    """Give each of a recording's current events the saved clip that holds it, a labelled one before any other."""
    holding = """SELECT name, channel, offset_s, duration_s FROM clips WHERE recording = ?
                 ORDER BY name IN (SELECT clip FROM labels), rowid DESC"""
    clips = connection.execute(holding, (recording,)).fetchall()
    own = "SELECT seq, channel, offset_s, duration_s FROM events WHERE recording = ? AND shown"
    by_place = defaultdict(list)
    for rank, clip in enumerate(clips):
        by_place[clip["channel"], clip["offset_s"] // WINDOW_S].append((rank, clip))
    for seq, channel, offset_s, duration_s in connection.execute(own, (recording,)).fetchall() if clips else ():
        near = (
            entry for step in (-1, 0) for entry in by_place.get((channel, (offset_s + 0.01) // WINDOW_S + step), ())
        )
        holders = [
            (rank, clip["name"])
            for rank, clip in near
            if clip["offset_s"] < offset_s + 0.01
            and offset_s + duration_s < clip["offset_s"] + clip["duration_s"] + 0.01
        ]
        if holders:
            connection.execute("UPDATE events SET clip = ? WHERE seq = ?", (max(holders)[1], seq))
