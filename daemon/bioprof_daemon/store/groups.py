"""Groups of unknown sounds."""

import json
import sqlite3
from collections import defaultdict
from typing import Any

import numpy as np

from bioprof_daemon.store.database import Database
from bioprof_model.support.arrays import Floats

_SUGGEST_FROM, _ENOUGH_TO_NAME = 60, 24


def taking_members(db: Database, space: int) -> list[tuple[int, int, int, Floats]]:
    """Each one's id, weight, turn and mean."""
    rows = db.execute("SELECT id, weight, turn, mean FROM groups WHERE space = ? AND mean IS NOT NULL", space)
    return [(number, weight, turn, np.frombuffer(mean, "<f4")) for number, weight, turn, mean in rows]


def next_id(db: Database) -> int:
    return db.value("SELECT coalesce(max(id), 0) + 1 FROM groups")


def save(connection: sqlite3.Connection, group: int, space: int, mean: Floats, weight: int, turn: int) -> None:
    upsert = """INSERT INTO groups (id, space, mean, weight, turn) VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET mean = ?3, weight = ?4, turn = ?5"""
    connection.execute(upsert, (group, space, mean.astype("<f4").tobytes(), weight, turn))


def close(connection: sqlite3.Connection, group: int, space: int, merged_into: int | None) -> None:
    """It takes no more members."""
    upsert = """INSERT INTO groups (id, space, weight, merged_into) VALUES (?1, ?2, 0, ?3)
                ON CONFLICT DO UPDATE SET mean = NULL, weight = 0, merged_into = ?3"""
    connection.execute(upsert, (group, space, merged_into))


def move_members(connection: sqlite3.Connection, group: int, into: int) -> None:
    connection.execute("UPDATE events SET group_id = ? WHERE group_id = ?", (into, group))


def last_heard(db: Database, group: int, source: str, recorder: str, until: float, count: int) -> list[float]:
    """The starts of the group's latest events at one recorder, up to a time."""
    latest = """SELECT start FROM event_rows WHERE group_id = ? AND shown AND source = ? AND recorder = ?
                AND start <= ? ORDER BY start DESC LIMIT ?"""
    return [start for (start,) in db.execute(latest, group, source, recorder, until, count)]


def ranked(db: Database, count: int, skip: int) -> list[int]:
    """Those with clips to review first, and the most often heard first among them."""
    order = """WITH waiting AS (SELECT DISTINCT group_id FROM events INDEXED BY events_group_clips
                                WHERE clip IS NOT NULL AND group_id IS NOT NULL AND shown AND reviewed IS NULL)
               SELECT id FROM groups WHERE count > 0 ORDER BY id IN waiting DESC, count DESC, id LIMIT ? OFFSET ?"""
    return [number for (number,) in db.execute(order, count, skip)]


def find(db: Database, number: int) -> sqlite3.Row | None:
    """An id that was merged away still leads to its sounds."""
    while (row := db.execute("SELECT * FROM groups WHERE id = ?", number).fetchone()) and row["merged_into"]:
        number = row["merged_into"]
    return row


def first_and_last(db: Database, group: int) -> list[sqlite3.Row | None]:
    end = "SELECT * FROM event_rows WHERE group_id = ? AND shown ORDER BY start {} LIMIT 1"
    return [db.execute(end.format(order), group).fetchone() for order in ("ASC", "DESC")]


def to_review(db: Database, group: int) -> list[sqlite3.Row]:
    """The `seq` and `reviewed` of its events that have a clip, the most typical first; then of its latest others."""
    best = """SELECT seq, reviewed FROM events INDEXED BY events_group_clips WHERE group_id = ? AND clip IS NOT NULL
              AND shown ORDER BY likeness DESC, seq"""
    if len(saved := db.execute(best, group).fetchall()) >= _ENOUGH_TO_NAME:
        return saved
    latest = """SELECT seq, reviewed
                FROM (SELECT seq, reviewed, clip FROM events WHERE group_id = ? AND shown ORDER BY start DESC LIMIT 200)
                WHERE clip IS NULL LIMIT ?"""
    return saved + db.execute(latest, group, _ENOUGH_TO_NAME - len(saved)).fetchall()


def suggestion(db: Database, group: sqlite3.Row) -> dict[str, Any]:
    """BirdNET's answer for the views of its latest members, if a third of them agree, and the highest score of that."""
    # As one value, because each row that is fetched waits for the interpreter, which analysis keeps busy.
    latest = """SELECT json_group_array(json_array(suggestion, suggestion_scientific_name, suggestion_score))
                FROM (SELECT * FROM events WHERE group_id = ? AND shown ORDER BY start DESC LIMIT ?)"""
    members = json.loads(db.value(latest, group["id"], _SUGGEST_FROM))
    scores: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for *name, score in members:
        scores[tuple(name)] += [score] if score else []
    name, own = max(scores.items(), key=lambda entry: sum(entry[1]), default=((), []))
    found = (*name, max(own)) if own and 3 * len(own) >= len(members) else (group["suggestion"], None, None)
    return dict(zip(("suggestion", "suggestion_scientific_name", "suggestion_score"), found, strict=True))
