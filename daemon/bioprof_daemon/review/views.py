"""What the page shows. Each query reads an index or a roll-up, so it stays quick as the store grows."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any

from bioprof_daemon.store import events
from bioprof_daemon.store.clips import group_bucket
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError

PAGE = 48
_EXAMPLES = 3


def card(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `event_rows`, with what review adds."""
    return events.public(row) | {name: row[name] for name in ("seq", "clip", "reviewed", "speech")}


def cards(db: Database, numbers: Iterable[int]) -> list[dict[str, Any]]:
    ordered = "SELECT e.* FROM json_each(?) n JOIN event_rows e ON e.seq = n.value ORDER BY n.key"
    return [card(row) for row in db.execute(ordered, json.dumps(list(numbers)))]


def activity(db: Database, days: int) -> list[dict[str, Any]]:
    """Events by class and hour of the recorder's day, over the last `days` of recordings; unknowns have no label."""
    latest = db.value("SELECT max(hour) FROM activity WHERE count AND hour < strftime('%s') / 3600 + 48") or 0
    counts: dict[str, list[int]] = {}
    totals = "SELECT label, hour % 24, sum(count) FROM activity WHERE hour > ? AND count GROUP BY 1, 2"
    for label, hour, count in db.execute(totals, latest - 24 * days):
        counts.setdefault(label, [0] * 24)[hour] = count
    return [{"label": label, "hours": hours} for label, hours in sorted(counts.items(), key=lambda row: -sum(row[1]))]


def groups(db: Database, skip: int) -> list[dict[str, Any]]:
    """Those with clips to review first, and the most often heard first among them."""
    ranked = f"""
        WITH waiting AS (SELECT DISTINCT CAST(substr(bucket, 7) AS INTEGER) AS id FROM clips
                         WHERE bucket GLOB 'group *' AND label IS NULL)
        SELECT id FROM groups WHERE count > 0 ORDER BY id IN waiting DESC, count DESC, id LIMIT {PAGE} OFFSET ?"""
    return [group(db, number, _EXAMPLES) for (number,) in db.execute(ranked, skip).fetchall()]


def group(db: Database, number: int, examples: int) -> dict[str, Any]:
    """An id that was merged away still leads to its sounds."""
    while (row := db.execute("SELECT * FROM groups WHERE id = ?", number).fetchone()) and row["merged_into"]:
        number = row["merged_into"]
    if not row:
        raise BioprofError(f"there is no group {number}")
    end = "SELECT * FROM event_rows WHERE group_id = ? AND shown ORDER BY start {} LIMIT 1"
    first, last = (db.execute(end.format(order), number).fetchone() for order in ("ASC", "DESC"))
    best = "SELECT event, label FROM clips WHERE bucket = ? ORDER BY label IS NOT NULL, label = '', merit DESC"
    clips = db.execute(best, group_bucket(number)).fetchall()
    return {
        "id": number,
        "count": row["count"],
        "suggestion": row["suggestion"],
        "first": first and card(first)["start"],
        "last": last and card(last)["start"],
        "waiting": sum(clip["label"] is None for clip in clips),
        "names": sorted({clip["label"] for clip in clips if clip["label"]}),
        "clips": cards(db, (clip["event"] for clip in clips[:examples])),
    }


def detections(db: Database, label: str, skip: int) -> list[dict[str, Any]]:
    """Saved detections, the latest day first."""
    saved = f"""SELECT event FROM clips WHERE bucket GLOB 'class *' AND ?1 IN ('', substr(bucket, 18))
                ORDER BY bucket DESC, merit DESC LIMIT {PAGE} OFFSET ?2"""
    return cards(db, (number for (number,) in db.execute(saved, label, skip).fetchall()))
