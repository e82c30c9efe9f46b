"""Saved clips: their files, their rows, and the buckets in which they compete for a place."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from bioprof_daemon.records import Event
from bioprof_daemon.store.database import Database

PER_GROUP, PER_CLASS_AND_DAY = 60, 3
"""Unreviewed clips."""


@dataclass(frozen=True)
class Saved:
    name: str
    bucket: str
    merit: float
    size: int


def clip_path(db: Database, name: str) -> Path:
    return db.clips_dir / f"{name}.wav"


def insert(connection: sqlite3.Connection, seq: int, event: Event, clip: Saved) -> None:
    bucket = group_bucket(event.group) if event.group else clip.bucket  # its group may have merged since
    row = (seq, clip.name, event.recording.key, bucket, clip.merit, clip.size)
    connection.execute("INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?, NULL)", row)


def group_bucket(group: int) -> str:
    return f"group {group}"
