"""Clips and labels belong to spans of audio. This joins them to whichever events a recording now has."""

import json
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from bioprof_model.audio import WINDOW_S
from bioprof_model.labels import BACKGROUND, UNKNOWN

DROPPED, UNSURE = "", " "
"""In a label's `name`. Every real name sorts after them."""


def attach(connection: sqlite3.Connection, recording: int) -> None:
    """Call it whenever a recording's events have been replaced, or its labels have changed."""
    _attach_clips(connection, recording)
    _attach_labels(connection, recording)


def attach_where_labelled(connection: sqlite3.Connection, keys: Sequence[str]) -> None:
    labelled = """SELECT id FROM recordings WHERE key IN (
                      SELECT recording FROM labels WHERE recording IN (SELECT value FROM json_each(?)))"""
    for (recording,) in connection.execute(labelled, (json.dumps(keys),)).fetchall() if keys else ():
        attach(connection, recording)


def _attach_clips(connection: sqlite3.Connection, recording: int) -> None:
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


def _attach_labels(connection: sqlite3.Connection, recording: int) -> None:
    """Earlier bundles' results get them too. A named sound that has no current event gets one, of kind `missed`."""
    own = """SELECT * FROM labels WHERE recording = (SELECT key FROM recordings WHERE id = ?) AND start_s >= 0
             ORDER BY time, rowid"""
    if not (rows := connection.execute(own, (recording,)).fetchall()):
        return
    # Of several labels about the same sound, the latest holds.
    sounds = ((row["channel"], row["start_s"], row["end_s"], row["alone"] or row["about"]) for row in rows)
    labels = list({sound: row for sound, row in zip(sounds, rows, strict=True) if row["name"] is not None}.values())
    standing = "SELECT * FROM events WHERE recording = ? AND kind != 'retracted' ORDER BY offset_s"
    events = connection.execute(standing, (recording,)).fetchall()
    missed, results = {event["label"]: event["seq"] for event in events if event["kind"] == "missed"}, defaultdict(list)
    for event in (event for event in events if event["kind"] != "missed"):
        results[None if event["shown"] else event["bundle"]].append(event)
    applied = _pair(labels, results.pop(None, []))
    placed = {label["id"] for label in applied.values()}
    for label in labels:
        if label["id"] not in placed and label["name"] not in (DROPPED, UNSURE, BACKGROUND):
            applied[missed.get(label["id"]) or _add_missed(connection, recording, label)] = label
    for earlier in results.values():
        applied |= _pair(labels, earlier)
    for event in events:
        now = (label["id"], label["name"]) if (label := applied.get(event["seq"])) else (None, None)
        if event["kind"] == "missed" and not label:
            connection.execute("DELETE FROM events WHERE seq = ?", (event["seq"],))
        elif now != (event["label"], event["reviewed"]):
            connection.execute("UPDATE events SET label = ?, reviewed = ? WHERE seq = ?", (*now, event["seq"]))


def _pair(labels: list[sqlite3.Row], events: list[sqlite3.Row]) -> dict[int, sqlite3.Row]:
    """Each label with one event at most, by its `seq`: the best fits first, and of equals the later label."""
    offsets_s, fits = [event["offset_s"] for event in events], []
    for place, label in enumerate(labels):
        near = events[bisect_left(offsets_s, label["start_s"] - WINDOW_S) : bisect_left(offsets_s, label["end_s"])]
        fits += [(fit, place, event["seq"]) for event in near if (fit := _fit(label, event))]
    pairs, placed = dict[int, sqlite3.Row](), set[int]()
    for _, place, seq in sorted(fits, reverse=True):
        if place not in placed and seq not in pairs:
            pairs[seq] = labels[place]
            placed.add(place)
    return pairs


def _fit(label: sqlite3.Row, event: sqlite3.Row) -> tuple[int, float] | None:
    """How well a label fits an event, if it does: by what they call the sound, then by the time that they share.

    A label goes to the event that it was about, else to one with the name that it gives, else to an unknown. It
    corrects another class only if it was given to a whole window, in which nothing else was heard.
    """
    end_s = event["offset_s"] + event["duration_s"]
    overlap_s = min(label["end_s"], end_s) - max(label["start_s"], event["offset_s"])
    is_same_channel = label["channel"] == event["channel"] or 0 in (label["channel"], event["channel"])
    if not is_same_channel or 2 * overlap_s <= min(label["end_s"] - label["start_s"], event["duration_s"]):
        return None
    names_it = event["decided"] == UNKNOWN and label["name"] not in (DROPPED, UNSURE, BACKGROUND)
    is_same_species = bool(label["scientific_name"]) and label["scientific_name"] == event["scientific_name"]
    agrees = label["name"] == event["decided"] or is_same_species
    reasons = label["about"] == event["decided"], agrees, names_it, label["alone"]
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
