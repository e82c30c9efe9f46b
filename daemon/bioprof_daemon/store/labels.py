"""What a person has said about spans of audio, and which of the current events each label applies to."""

import json
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bioprof_daemon.records import short_hash
from bioprof_model.audio import WINDOW_S
from bioprof_model.labels import BACKGROUND, UNKNOWN

if TYPE_CHECKING:
    from bioprof_daemon.store.database import Database

DROPPED = ""
_UNDO_DEPTH = 200


def say(db: "Database", events: Sequence[int], name: str, who: str, summary: Callable[[int], str]) -> str | None:
    """Label the spans of those `events` that have a clip. Returns the `summary` of their number, if there are any."""
    chosen = """SELECT *, (SELECT count(*) FROM events o WHERE (o.recording, o.window, o.channel, o.shown)
                           = (e.recording, e.window, e.channel, 1)) = 1 AS alone
                FROM event_rows e WHERE seq IN (SELECT value FROM json_each(?)) AND shown AND clip IS NOT NULL"""
    with db.transaction() as connection:
        if not (rows := db.execute(chosen, json.dumps(events)).fetchall()):
            return None
        action = db.value("INSERT INTO actions VALUES (NULL, ?) RETURNING id", said := summary(len(rows)))
        for row in rows:
            span = row["key"], row["channel"], row["offset_s"], row["offset_s"] + row["duration_s"], row["decided"]
            label = row["label"] or short_hash(*span)
            db.execute("REPLACE INTO action_labels VALUES (?, ?, ?)", action, label, row["reviewed"])
            upsert = """INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?, ?8, ?9, ?10, ?11)
                        ON CONFLICT DO UPDATE SET name = ?8, who = ?9, time = ?10, clip = ?11"""
            db.execute(upsert, label, *span, row["alone"], name, who, time.time(), row["clip"])
        db.execute("DELETE FROM actions WHERE id <= ?", action - _UNDO_DEPTH)
        for recording in {row["recording"] for row in rows}:
            attach(connection, recording)
    return said


def undo(db: "Database") -> str | None:
    """Take back the last action, and return its summary."""
    with db.transaction() as connection:
        if not (action := db.execute("SELECT * FROM actions ORDER BY id DESC").fetchone()):
            return None
        restore = """UPDATE labels SET name = earlier, time = ? FROM action_labels WHERE action = ? AND label = id
                     RETURNING recording"""
        keys = {key for (key,) in db.execute(restore, time.time(), action["id"])}
        db.execute("DELETE FROM actions WHERE id = ?", action["id"])
        for recording in filter(None, (db.value("SELECT id FROM recordings WHERE key = ?", key) for key in keys)):
            attach(connection, recording)
    return action["summary"]


def last_action(db: "Database") -> str | None:
    return db.value("SELECT summary FROM actions ORDER BY id DESC")


def counts(db: "Database") -> dict[str, int]:
    """By name."""
    return dict(db.execute("SELECT name, count(*) FROM labels WHERE name > '' GROUP BY 1").fetchall())


def named_clips(db: "Database") -> list[sqlite3.Row]:
    """Each label that gives a name: `name`, `recording`, `clip`, and its span within the clip, unless it is `alone`."""
    return db.execute("""
        SELECT l.name, l.recording, l.clip, min(l.alone) OVER own AND count(*) OVER own = 1 AS alone,
               max(0, l.start_s - c.offset_s) AS start_s, l.end_s - c.offset_s AS end_s
        FROM labels l JOIN clips c ON c.name = l.clip WHERE l.name > ''
        WINDOW own AS (PARTITION BY l.clip) ORDER BY c.rowid, l.start_s, l.name
    """).fetchall()


def attach_where_any(connection: sqlite3.Connection, keys: Sequence[str]) -> None:
    """`attach`, for those of these recordings that have labels."""
    labelled = """SELECT id FROM recordings WHERE key IN (
                      SELECT recording FROM labels WHERE recording IN (SELECT value FROM json_each(?)))"""
    for (recording,) in connection.execute(labelled, (json.dumps(keys),)).fetchall() if keys else ():
        attach(connection, recording)


def attach(connection: sqlite3.Connection, recording: int) -> None:
    """Apply a recording's labels to its current events. Call it whenever either has changed.

    A label goes to the event that it was about, else one with the name that it gives, else an unknown. It corrects
    another class only if it was given to a whole window. A named sound that has no event gets one, of kind `missed`.
    """
    own = "SELECT * FROM labels WHERE recording = (SELECT key FROM recordings WHERE id = ?) ORDER BY time DESC"
    if not (labels := connection.execute(own, (recording,)).fetchall()):
        return
    current = "SELECT * FROM events WHERE recording = ? AND shown ORDER BY offset_s"
    rows = connection.execute(current, (recording,)).fetchall()
    missed = {row["label"]: row for row in rows if row["kind"] == "missed"}
    events = [row for row in rows if row["kind"] != "missed"]
    offsets_s, applied = [event["offset_s"] for event in events], dict[int, tuple[str, str]]()
    spoken: dict[object, sqlite3.Row] = {}  # of labels about the same sound, the latest holds
    for label in (label for label in labels if label["name"] is not None and label["start_s"] >= 0):
        spoken.setdefault((label["channel"], label["start_s"], label["end_s"], label["alone"] or label["about"]), label)
    fits = sorted(
        (
            (fit, label["time"], label["id"], label["name"], event["seq"])
            for label in spoken.values()
            for event in events[
                bisect_left(offsets_s, label["start_s"] - WINDOW_S) : bisect_left(offsets_s, label["end_s"])
            ]
            if (fit := _fit(label, event))
        ),
        reverse=True,
    )
    placed = set()
    for _, _, label_id, name, seq in fits:
        if label_id not in placed and seq not in applied:
            applied[seq] = label_id, name
            placed.add(label_id)
    for label in spoken.values():
        if label["id"] not in placed and label["name"] not in (DROPPED, BACKGROUND):
            seq = missed[label["id"]]["seq"] if label["id"] in missed else _add_missed(connection, recording, label)
            applied[seq] = label["id"], label["name"]
    for row in rows:
        if row["kind"] == "missed" and row["seq"] not in applied:
            connection.execute("DELETE FROM events WHERE seq = ?", (row["seq"],))
        elif (now := applied.get(row["seq"], (None, None))) != (row["label"], row["reviewed"]):
            connection.execute("UPDATE events SET label = ?, reviewed = ? WHERE seq = ?", (*now, row["seq"]))


def _fit(label: sqlite3.Row, event: sqlite3.Row) -> tuple[int, float] | None:
    """How well a label fits an event, if it does: by what they call it, then by the share of time that they share."""
    end_s = event["offset_s"] + event["duration_s"]
    overlap_s = min(label["end_s"], end_s) - max(label["start_s"], event["offset_s"])
    is_same_channel = label["channel"] == event["channel"] or 0 in (label["channel"], event["channel"])
    if not is_same_channel or 2 * overlap_s <= min(label["end_s"] - label["start_s"], event["duration_s"]):
        return None
    names_it = event["decided"] == UNKNOWN and label["name"] not in (DROPPED, BACKGROUND)
    reasons = label["about"] == event["decided"], label["name"] == event["decided"], names_it, label["alone"]
    union_s = max(label["end_s"], end_s) - min(label["start_s"], event["offset_s"])
    return next(((-rank, overlap_s / union_s) for rank, holds in enumerate(reasons) if holds), None)


def _add_missed(connection: sqlite3.Connection, recording: int, label: sqlite3.Row) -> int:
    missed = """
        INSERT INTO events (id, recording, window, channel, offset_s, duration_s, start, hour, kind, shown, clip, label,
                            reviewed)
        SELECT l.id, r.id, CAST(start_s / hop_s AS INTEGER), l.channel, start_s, end_s - start_s, start + start_s,
               CAST((start + start_s + utc_offset_s) / 3600 AS INTEGER), 'missed', 1,
               (SELECT name FROM clips WHERE name = clip), l.id, l.name
        FROM labels l, recordings r WHERE l.id = ? AND r.id = ? RETURNING seq"""
    return connection.execute(missed, (label["id"], recording)).fetchone()[0]
