"""What a person has said about spans of audio, and taking it back."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from bioprof_daemon.records import short_hash
from bioprof_daemon.store import attaching, clips, journal
from bioprof_daemon.store.attaching import UNSURE
from bioprof_daemon.store.database import Database

_UNDO_DEPTH = 200
_SAID = "name, scientific_name, who, time, about, sample"


class Action(NamedTuple):
    id: int
    summary: str


class Word(NamedTuple):
    """What someone says."""

    name: str
    species: str | None
    who: str
    sample: str | None = None
    """If it is an answer about a validation sample."""


def say(db: Database, seen: Mapping[int, object], word: Word, summary: Callable[[int, int], str]) -> Action | str:
    """Label the spans of events. `seen` has each one's `reviewed` as the speaker last saw it, or `...` for any.

    One that somebody has changed since is left alone. `summary` gets the numbers that were labelled and left alone.
    If nothing changes, there is no action, and the reason is returned: gone, changed or same.
    """
    chosen = """SELECT *, (SELECT count(*) FROM events o WHERE (o.recording, o.window, o.channel, o.shown)
                           = (e.recording, e.window, e.channel, 1)) = 1 AS alone
                FROM event_rows e WHERE seq IN (SELECT value FROM json_each(?)) AND shown"""
    upsert = """INSERT INTO labels (id, recording, channel, start_s, end_s, about, alone, clip, name, scientific_name,
                                    who, sample, time, knownness, bundle)
                VALUES (?, ?, ?, ?, ?, ?6, ?, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
                ON CONFLICT DO UPDATE SET (name, scientific_name, who, time) = (?9, ?10, ?11, ?13),
                clip = coalesce(?8, clip), about = iif(?12 IS NULL, about, ?6), revision = revision + 1,
                sample = coalesce(?12, sample), knownness = iif(?12 IS NULL, knownness, ?14),
                bundle = iif(?12 IS NULL, bundle, ?15)"""
    with db.transaction():
        found = db.execute(chosen, json.dumps(list(seen))).fetchall()
        wanted = [
            row for row in found if row["reviewed"] != word.name or (word.sample and row["sample"] != word.sample)
        ]
        if not (rows := [row for row in wanted if seen[row["seq"]] in (..., row["reviewed"])]):
            return "changed" if wanted else "same" if found else "gone"
        teaching = (row for row in rows if word.name > UNSURE or row["kind"] == "detection")
        clips.keep_for_good(db, {row["clip"] for row in teaching} - {None})
        action, now, changed = _begin(db, summary(len(rows), len(wanted) - len(rows))), time.time(), []
        for row in rows:
            span = row["key"], row["channel"], row["offset_s"], row["offset_s"] + row["duration_s"], row["decided"]
            changed.append(label := row["label"] or short_hash(*span))
            _remember(db, action, label)
            db.execute(upsert, label, *span, row["alone"], row["clip"], *word, now, row["knownness"], row["bundle"])
        return _end(db, action, now, changed)


def rename(db: Database, old: str, word: Word, is_class: bool, summary: str) -> Action | None:
    """Wherever a person gave the `old` name. If it `is_class` that was taught, what was said about it follows too."""
    with db.transaction():
        found = "SELECT id FROM labels WHERE name = ?1 OR (?2 AND about = ?1 AND name IS NOT NULL)"
        if not (changed := [label for (label,) in db.execute(found, old, is_class)]):
            return None
        action, now = _begin(db, summary), time.time()
        for label in changed:
            _remember(db, action, label)
        update = """UPDATE labels SET scientific_name = iif(name = ?1, ?3, scientific_name),
                    name = iif(name = ?1, ?2, name), about = iif(?4 AND about = ?1, ?2, about),
                    time = ?5, revision = revision + 1
                    WHERE id IN (SELECT value FROM json_each(?6))"""
        db.execute(update, old, word.name, word.species, is_class, now, json.dumps(changed))
        return _end(db, action, now, changed)


def undo(db: Database, number: int | None = None) -> str | None:
    """Take back an action, by default the last, except where another has since said more. Returns its summary."""
    restore = """UPDATE labels SET (name, scientific_name, who, sample) = (a.name, a.scientific_name, a.who, a.sample),
                 time = coalesce(a.time, 0), about = coalesce(a.about, labels.about), revision = revision + 1
                 FROM action_labels a WHERE action = ? AND label = id AND labels.time = ? RETURNING id"""
    with db.transaction():
        wanted = "SELECT * FROM actions WHERE id = coalesce(?, (SELECT max(id) FROM actions))"
        if not (action := db.execute(wanted, number).fetchone()):
            return None
        changed = [label for (label,) in db.execute(restore, action["id"], action["time"])]
        db.execute("DELETE FROM actions WHERE id = ?", action["id"])
        _changed(db, changed)
    return action["summary"] + ", but all of that had been changed since" * (not changed)


def _begin(db: Database, summary: str) -> Action:
    return Action(db.value("INSERT INTO actions VALUES (NULL, ?, NULL) RETURNING id", summary), summary)


def _remember(db: Database, action: Action, label: str) -> None:
    remember = f"REPLACE INTO action_labels SELECT ?1, ?2, {_SAID} FROM (SELECT 1) LEFT JOIN labels ON id = ?2"
    db.execute(remember, action.id, label)


def _end(db: Database, action: Action, now: float, changed: list[str]) -> Action:
    db.execute("UPDATE actions SET time = ? WHERE id = ?", now, action.id)
    db.execute("DELETE FROM actions WHERE id <= ?", action.id - _UNDO_DEPTH)
    _changed(db, changed)
    return action


def _changed(db: Database, labels: list[str]) -> None:
    keys = "SELECT DISTINCT recording FROM labels WHERE id IN (SELECT value FROM json_each(?))"
    attaching.attach_where_labelled(db.connection, [key for (key,) in db.execute(keys, json.dumps(labels))])
    journal.append(db, "labels", labels)


def counts(db: Database) -> dict[str, int]:
    """By name."""
    return dict(db.execute("SELECT name, count(*) FROM labels WHERE name > ' ' GROUP BY 1").fetchall())


def rejections(db: Database) -> int:
    """Detections that were dropped, with no other name."""
    return db.value(f"SELECT count(*) FROM labels WHERE name = '' AND {clips.teaches()}")


def revision(db: Database) -> int:
    """Rises with every change to a label."""
    return int(db.value("SELECT total(revision) FROM labels"))


def answers(db: Database, sample: str, name: str | None = None) -> list[sqlite3.Row]:
    """About the detections in a validation sample: the class, whether it `is_right` (NULL if unsure), its `knownness`
    and `bundle` then, and its `site`."""
    answered = """SELECT about, CASE name WHEN ' ' THEN NULL ELSE name = about END AS is_right, knownness, bundle,
                         site_name AS site FROM labels l JOIN recordings r ON r.key = l.recording
                  WHERE sample = ?1 AND coalesce(about = ?2, 1) AND name IS NOT NULL AND knownness IS NOT NULL"""
    return db.execute(answered, sample, name).fetchall()


def named_clips(db: Database) -> list[sqlite3.Row]:
    """Each label that gives a `name` or `rejects` a class: its `recording`, `clip`, and its span within that, unless it
    is `alone` there.

    Its span in the recording is from `at_s` to `until_s`. Audio that was labelled twice, as format 1 allowed, comes
    once, with the later name.
    """
    return db.execute(f"""
        WITH latest AS (
            SELECT *, row_number() OVER (
                PARTITION BY iif(start_s < 0, id, recording), channel, start_s, end_s, iif(alone, '', about)
                ORDER BY time DESC, rowid DESC
            ) = 1 AS holds FROM labels WHERE name IS NOT NULL
        )
        SELECT l.name, l.recording, l.clip, bytes, checksum,
               iif(l.clip IS NULL, l.alone, min(l.alone) OVER own AND count(*) OVER own = 1) AS alone,
               l.channel, l.end_s AS until_s,
               max(0, l.start_s - c.offset_s) AS start_s, l.end_s - c.offset_s AS end_s, l.start_s AS at_s,
               iif(l.about IN (l.name, 'unknown', 'background'), '', l.about) AS rejects
        FROM latest l LEFT JOIN clips c ON c.name = l.clip
        WHERE holds AND {clips.teaches("l")} AND (l.name > '' OR c.name > '' OR l.clip IS NULL)
        WINDOW own AS (PARTITION BY l.clip) ORDER BY c.rowid, l.start_s, l.name
    """).fetchall()
