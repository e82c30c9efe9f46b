"""What a person has said about spans of audio, and taking it back."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence

from bioprof_daemon.records import short_hash
from bioprof_daemon.store import attaching, clips, journal
from bioprof_daemon.store.database import Database

_UNDO_DEPTH = 200
_SAID = "name, scientific_name, who, time"


def say(
    db: Database, events: Sequence[int], name: str, species: str | None, who: str, summary: Callable[[int], str]
) -> str | None:
    """Label the spans of those `events` that have a clip. Returns the `summary` of their number, if there are any."""
    chosen = """SELECT *, (SELECT count(*) FROM events o WHERE (o.recording, o.window, o.channel, o.shown)
                           = (e.recording, e.window, e.channel, 1)) = 1 AS alone
                FROM event_rows e WHERE seq IN (SELECT value FROM json_each(?)) AND shown AND clip IS NOT NULL"""
    upsert = f"""INSERT INTO labels (id, recording, channel, start_s, end_s, about, alone, clip, {_SAID})
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?8, ?9, ?10, ?11, ?12)
                 ON CONFLICT DO UPDATE SET (clip, {_SAID}) = (?8, ?9, ?10, ?11, ?12), revision = revision + 1"""
    remember = f"REPLACE INTO action_labels SELECT ?1, ?2, {_SAID} FROM (SELECT 1) LEFT JOIN labels ON id = ?2"
    with db.transaction():
        if not (rows := db.execute(chosen, json.dumps(events)).fetchall()):
            return None
        clips.keep_for_good(db, {row["clip"] for row in rows if name or row["kind"] == "detection"})
        action, changed = db.value("INSERT INTO actions VALUES (NULL, ?) RETURNING id", said := summary(len(rows))), []
        for row in rows:
            span = row["key"], row["channel"], row["offset_s"], row["offset_s"] + row["duration_s"], row["decided"]
            changed.append(label := row["label"] or short_hash(*span))
            db.execute(remember, action, label)
            db.execute(upsert, label, *span, row["alone"], row["clip"], name, species, who, time.time())
        db.execute("DELETE FROM actions WHERE id <= ?", action - _UNDO_DEPTH)
        _changed(db, changed)
    return said


def undo(db: Database) -> str | None:
    """Take back the last action, and return its summary."""
    restore = f"""UPDATE labels SET ({_SAID}) = (a.name, a.scientific_name, a.who, coalesce(a.time, 0)),
                  revision = revision + 1 FROM action_labels a WHERE action = ? AND label = id RETURNING id"""
    with db.transaction():
        if not (action := db.execute("SELECT * FROM actions ORDER BY id DESC").fetchone()):
            return None
        changed = [label for (label,) in db.execute(restore, action["id"])]
        db.execute("DELETE FROM actions WHERE id = ?", action["id"])
        _changed(db, changed)
    return action["summary"]


def _changed(db: Database, labels: list[str]) -> None:
    keys = "SELECT DISTINCT recording FROM labels WHERE id IN (SELECT value FROM json_each(?))"
    attaching.attach_where_labelled(db.connection, [key for (key,) in db.execute(keys, json.dumps(labels))])
    journal.append(db, "labels", labels)


def last_action(db: Database) -> str | None:
    return db.value("SELECT summary FROM actions ORDER BY id DESC")


def counts(db: Database) -> dict[str, int]:
    """By name."""
    return dict(db.execute("SELECT name, count(*) FROM labels WHERE name > '' GROUP BY 1").fetchall())


def rejections(db: Database) -> int:
    """Detections that were dropped, with no other name."""
    return db.value(f"SELECT count(*) FROM labels WHERE name = '' AND {clips.teaches()}")


def named_clips(db: Database) -> list[sqlite3.Row]:
    """Each label that gives a `name` or `rejects` a class: its `recording`, `clip`, and its span within that, unless it
    is `alone` there.

    Audio that was labelled twice, as format 1 allowed, comes once, with the later name.
    """
    return db.execute(f"""
        WITH latest AS (
            SELECT *, row_number() OVER (
                PARTITION BY iif(start_s < 0, id, recording), channel, start_s, end_s, iif(alone, '', about)
                ORDER BY time DESC, rowid DESC
            ) = 1 AS holds FROM labels WHERE name IS NOT NULL
        )
        SELECT l.name, l.recording, l.clip, bytes, checksum, min(l.alone) OVER own AND count(*) OVER own = 1 AS alone,
               max(0, l.start_s - c.offset_s) AS start_s, l.end_s - c.offset_s AS end_s, l.start_s AS at_s,
               iif(l.about IN (l.name, 'unknown', 'background'), '', l.about) AS rejects
        FROM latest l LEFT JOIN clips c ON c.name = l.clip
        WHERE holds AND {clips.teaches("l")} AND (l.name > '' OR c.name > '')
        WINDOW own AS (PARTITION BY l.clip) ORDER BY c.rowid, l.start_s, l.name
    """).fetchall()
