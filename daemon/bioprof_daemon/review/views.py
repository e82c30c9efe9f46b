"""What the page shows. Each query reads an index or a roll-up, so it stays quick as the store grows."""

import sqlite3
from typing import Any

from bioprof_daemon.store import events
from bioprof_daemon.store import groups as group_table
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError

PAGE = 48
_EXAMPLES = 3


def card(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `event_rows`, with what review adds."""
    where = {"clip_offset_s": row["clip"] and round(row["offset_s"] - (row["clip_offset_s"] or 0), 3)}
    return events.public(row) | where | {name: row[name] for name in ("seq", "clip", "reviewed", "review", "speech")}


def activity(db: Database, days: int) -> list[dict[str, Any]]:
    """Events by name and hour of the recorder's day, over the last `days` of recordings."""
    counts: dict[str, list[int]] = {}
    for name, hour, count in events.activity(db, days):
        counts.setdefault(name, [0] * 24)[hour] = count
    return [{"label": label, "hours": hours} for label, hours in sorted(counts.items(), key=lambda row: -sum(row[1]))]


def groups(db: Database, skip: int) -> list[dict[str, Any]]:
    return [group(db, number, _EXAMPLES) for number in group_table.ranked(db, PAGE, skip)]


def group(db: Database, number: int, examples: int) -> dict[str, Any]:
    if not (row := group_table.find(db, number)):
        raise BioprofError(f"there is no group {number}")
    (first, last), members = group_table.first_and_last(db, row["id"]), group_table.with_clips(db, row["id"])
    return {
        "id": row["id"],
        "count": row["count"],
        **group_table.suggestion(db, row),
        "first": first and card(first)["start"],
        "last": last and card(last)["start"],
        "waiting": sum(member["reviewed"] is None for member in members),
        "names": sorted({member["reviewed"] for member in members if member["reviewed"]}),
        "clips": list(map(card, events.numbered(db, (member["seq"] for member in members[:examples])))),
    }


def detections(db: Database, label: str, skip: int) -> list[dict[str, Any]]:
    return list(map(card, events.saved_detections(db, label, PAGE, skip)))
