"""Writing events, and reading them in the form that users see."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bioprof_daemon.records import Event, iso
from bioprof_daemon.store.database import Database, insert_rows
from bioprof_model.decision import Detection
from bioprof_model.labels import BACKGROUND, NOT_SPECIES, UNKNOWN
from bioprof_model.support.arrays import sigmoid

_COLUMNS = """events (seq, id, recording, window, channel, offset_s, duration_s, start, hour, kind, nearest,
    scientific_name, suggestion, suggestion_scientific_name, suggestion_score, knownness, threshold, bundle, group_id,
    likeness, fresh, replayed, shown, clip, speech)"""
_STANDS = "shown AND reviewed IS NOT ''"


def insert(
    connection: sqlite3.Connection, events: Sequence[Event], ids: dict[str, int], bundle: str, replayed: bool = False
) -> range:
    """`ids` has each recording's, by its key. Returns the events' sequence numbers."""
    (last,) = connection.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'").fetchone()
    numbers = range(last + 1, last + 1 + len(events))

    def values(seq: int, event: Event) -> tuple[Any, ...]:
        found, recording = event.found, event.recording
        place = ids[recording.key], event.window, event.channel, found.offset_s, found.duration_s
        if isinstance(found, Detection):
            what: tuple[Any, ...] = "detection", found.label, found.scientific_name, None, None, None
        else:
            score = found.suggestion_score and round(found.suggestion_score, 4)
            what = "unknown", found.nearest, None, found.suggestion, found.suggestion_scientific_name, score
        return (
            *(seq, event.id, *place, event.start, int((event.start + recording.utc_offset_s) / 3600), *what),
            *(round(found.knownness, 4), round(found.threshold, 4), bundle, event.group, event.likeness, event.fresh),
            *(replayed or bool(recording.replaces), not recording.replaces, event.clip, event.speech),
        )

    insert_rows(connection, _COLUMNS, map(values, numbers, events))
    return numbers


def retire(connection: sqlite3.Connection, recording: int, bundle: str) -> None:
    """Make way for a recording's new results from `bundle`. Those of other bundles are kept, out of sight."""
    connection.execute(
        "DELETE FROM events WHERE recording = ? AND (bundle = ? OR kind = 'missed')", (recording, bundle)
    )
    connection.execute("UPDATE events SET shown = 0 WHERE recording = ? AND shown", (recording,))


def retract(connection: sqlite3.Connection, recording: int, first_window: int) -> None:
    """Leave word for the outputs that its events from this window on no longer stand. Nothing else sees these rows."""
    kept = "id, recording, channel, offset_s, duration_s, start, hour, nearest, scientific_name, knownness, threshold"
    connection.execute(
        f"""INSERT INTO events (kind, window, shown, {kept}, fresh) SELECT 'retracted', -1, 0, {kept}, fresh FROM events
            WHERE recording = ? AND window >= ? AND shown AND kind != 'missed' ORDER BY seq""",
        (recording, first_window),
    )


def species_between(db: Database, start: float, end: float) -> list[str]:
    heard = f"SELECT DISTINCT name FROM events WHERE start >= ? AND start < ? AND {_STANDS} ORDER BY 1"
    return [name for (name,) in db.execute(heard, start, end) if name not in NOT_SPECIES]


def was_heard(db: Database, found: Detection, start: float, end: float) -> bool:
    """Under any of its names. It reads every event between the two if the answer is no."""
    heard = f"""SELECT 1 FROM events WHERE start >= ? AND start < ? AND {_STANDS}
                AND (name = ? OR (scientific_name = ? AND name = decided)) ORDER BY start DESC LIMIT 1"""
    return bool(db.value(heard, start, end, found.label, found.scientific_name))


def current(db: Database, recording: int) -> list[sqlite3.Row]:
    """What the model now says of a recording."""
    columns = "window, channel, suggestion_scientific_name AS suggested, group_id, likeness, speech, fresh"
    decided = f"SELECT {columns} FROM events WHERE recording = ? AND shown AND kind != 'missed' ORDER BY seq"
    return db.execute(decided, recording).fetchall()


def tally(db: Database, recordings: Sequence[int]) -> Counter[str]:
    """What the model now says of these recordings: their events, by class or as `unknown`."""
    counts = """SELECT decided, count(*) FROM events WHERE recording IN (SELECT value FROM json_each(?)) AND shown
                AND kind != 'missed' GROUP BY 1"""
    return Counter(dict(db.execute(counts, json.dumps(recordings)).fetchall()))


def latest(db: Database, count: int) -> list[sqlite3.Row]:
    newest = "SELECT * FROM event_rows WHERE shown AND kind != 'missed' ORDER BY seq DESC LIMIT ?"
    return db.execute(newest, count).fetchall()


def numbered(db: Database, numbers: Iterable[int]) -> list[sqlite3.Row]:
    """In the order given."""
    ordered = "SELECT e.* FROM json_each(?) n JOIN event_rows e ON e.seq = n.value ORDER BY n.key"
    return db.execute(ordered, json.dumps(list(numbers))).fetchall()


def scientific_name(db: Database, name: str) -> str | None:
    """Of the species that a saved event has as its class or its suggestion, if one has."""
    saved = """SELECT coalesce(scientific_name, suggestion_scientific_name) FROM events WHERE clip IS NOT NULL
               AND ((nearest = ?1 AND scientific_name > '') OR suggestion = ?1)"""
    return db.value(saved, name)


def in_window(db: Database, event: int) -> list[sqlite3.Row]:
    """The current events of this one's window."""
    same = "(recording, window, channel) = (SELECT recording, window, channel FROM events WHERE seq = ?)"
    return db.execute(f"SELECT * FROM events WHERE {same} AND shown", event).fetchall()


def as_reviewed(row: sqlite3.Row) -> dict[str, Any]:
    """`public`, with what a person has said in place of what the model did. That is kept as `model_label`."""
    name, event = row["name"], public(row)
    return event | {
        "event": name if name in (UNKNOWN, BACKGROUND) else "detection",
        "label": name,
        "scientific_name": row["species"],
        "score": event["score"] if row["review"] != "corrected" else None,
        "nearest": row["nearest"],
        "model_label": row["decided"],
        "review": row["review"],
        "reviewed": row["review"] if row["review"] in ("dropped", "unsure") else row["reviewed"],
        "reviewed_by": row["reviewed_by"],
        "reviewed_at": row["reviewed_at"] and iso(round(row["reviewed_at"])),
    }


def public(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `event_rows`, as in logs and messages."""
    is_detection = row["kind"] == "detection"
    return {
        "event": row["kind"],
        "id": row["id"],
        "source": row["source"],
        "recorder": row["recorder"],
        "site": row["site"],
        "file": row["file"],
        "channel": row["channel"] or None,
        "offset_s": round(row["offset_s"], 3),
        "duration_s": round(row["duration_s"], 3),
        "start": iso(row["start"], row["utc_offset_s"]),
        "time_source": row["time_source"],
        "time_flag": row["time_flag"],
        "label" if is_detection else "nearest": row["nearest"],
        "scientific_name": row["scientific_name"],
        "score": round(float(sigmoid(row["knownness"])), 4) if is_detection else None,
        "knownness": row["knownness"],
        "threshold": row["threshold"],
        "bundle": row["bundle"],
        "group": row["group_id"],
        "suggestion": row["suggestion"],
        "suggestion_scientific_name": row["suggestion_scientific_name"],
        "suggestion_score": row["suggestion_score"],
        "age": "fresh" if row["fresh"] else "backlog",
    }
