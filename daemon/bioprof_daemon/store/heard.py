"""What was heard in each window: keeping it, reading it back, and letting the oldest go."""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat

from bioprof_daemon.store.database import Database, insert_rows
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.decision.species import CONTEXT_S
from bioprof_model.heard import HeardWindows

_WINDOWS_A_READ, _ROWS_A_DELETE = 512, 500
_OVERHEAD = 1.07
"""SQLite's own bytes, and those of the index."""


def insert(
    connection: sqlite3.Connection, recordings: Sequence[int], heard: HeardWindows, space: EmbeddingSpace
) -> None:
    """`recordings` has each window's."""
    places = heard.records["index"].tolist(), heard.records["channel"].tolist()
    records = [record.tobytes() for record in heard.records]
    rows = zip(recordings, *places, repeat(space.id), records, map(zlib.crc32, records))
    insert_rows(connection, "heard (recording, window, channel, space, record, checksum)", rows)


def between(db: Database, key: str, first: int, end: int, space: EmbeddingSpace) -> HeardWindows | None:
    """A recording's windows from number `first` until `end`, as far as they are kept and sound."""
    kept = """SELECT record, checksum FROM heard WHERE recording = (SELECT id FROM recordings WHERE key = ?)
              AND window >= ? AND window < ? AND space = ? ORDER BY window, channel"""
    rows = db.execute(kept, key, first, end, space.id)
    data = b"".join(record for record, checksum in rows if zlib.crc32(record) == checksum)
    return HeardWindows.from_bytes(space.layout, data) if data and space.layout else None


def whole(db: Database, key: str, windows: int, space: EmbeddingSpace) -> Iterator[HeardWindows]:
    """A recording's windows, some hundreds at a time."""
    for first in range(0, windows, _WINDOWS_A_READ):
        if part := between(db, key, first, first + _WINDOWS_A_READ, space):
            yield part


def is_complete(db: Database, recording: int, windows: int, space: EmbeddingSpace) -> bool:
    """Whether each of its windows is kept and sound, with as many channels as the others."""
    rows = db.execute(
        "SELECT window, record, checksum FROM heard WHERE recording = ? AND space = ?", recording, space.id
    )
    sound, channels = Counter[int](), Counter[int]()
    for window, record, checksum in rows:
        channels[window] += 1
        sound[window] += zlib.crc32(record) == checksum
    return len(channels) == windows and len({*sound.values(), *channels.values()}) == 1


def used_bytes(db: Database) -> float:
    span = "SELECT (SELECT max(event) FROM event_vectors) - event + 1, length(vector) FROM event_vectors LIMIT 1"
    count, size = db.execute(span).fetchone() or (0, 0)
    return _OVERHEAD * (db.value("SELECT total(heard_bytes) FROM spaces") + count * size)


def reusable_bytes(db: Database) -> int:
    """Room inside the store's file, which never shrinks."""
    return db.value("PRAGMA freelist_count") * db.value("PRAGMA page_size")


def trim(db: Database, keep_bytes: float) -> None:
    """The oldest go first. A file that is still being read is spared, because its next windows need their context."""
    while (excess := used_bytes(db) - keep_bytes) > 0:
        with db.transaction():
            vectors = db.execute("SELECT event, length(vector) FROM event_vectors LIMIT ?", _ROWS_A_DELETE).fetchall()
            oldest = """SELECT heard.id, length(record), recording, window FROM heard
                        CROSS JOIN recordings r ON r.id = recording
                        WHERE outcome != 'reading' OR window < next_window - ? / hop_s - 1 ORDER BY 1 LIMIT ?"""
            if not (rows := vectors or db.execute(oldest, CONTEXT_S, _ROWS_A_DELETE).fetchall()):
                return
            for row in rows[: 1 + int(excess / _OVERHEAD / rows[0][1])]:
                if vectors:
                    db.execute("DELETE FROM event_vectors WHERE event = ?", row[0])
                    db.execute("DELETE FROM sketches WHERE event = ?", row[0])
                else:
                    own = "SELECT seq FROM events WHERE recording = ? AND window = ?"
                    db.execute(f"DELETE FROM sketches WHERE event IN ({own})", row["recording"], row["window"])
                    db.execute("DELETE FROM heard WHERE id = ?", row[0])
