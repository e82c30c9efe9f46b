"""What the page shows. Each answer comes from an index or from arrays in memory, and so stays quick."""

import sqlite3
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from bioprof_daemon.store import events, labels
from bioprof_daemon.store import groups as group_table
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import charts, validation
from bioprof_daemon.survey.survey import Filter, Survey
from bioprof_model.audio import WINDOW_S
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import logit

PAGE = 24
_EXAMPLES, _AHEAD = 3, 6


def shown_event(row: sqlite3.Row) -> dict[str, Any]:
    """A row of `event_rows`, with what review adds. `at_s` is where the event begins in its picture."""
    window_s = min(row["window"] * row["hop_s"], max(0, row["analysed_s"] - WINDOW_S))
    at_s = row["offset_s"] - (window_s if row["clip_offset_s"] is None else row["clip_offset_s"])
    names = "seq", "clip", "reviewed", "review", "speech", "name"
    return events.public(row) | {"at_s": round(at_s, 3)} | {name: row[name] for name in names}


def shown_events(db: Database, numbers: Iterable[int]) -> list[dict[str, Any]]:
    return list(map(shown_event, events.numbered(db, numbers)))


def groups(db: Database, skip: int) -> list[dict[str, Any]]:
    return [group(db, number, _EXAMPLES) for number in group_table.ranked(db, PAGE, skip)]


def group(db: Database, number: int, examples: int) -> dict[str, Any]:
    if not (row := group_table.find(db, number)):
        raise BioprofError(f"there is no group {number}")
    (first, last), members = group_table.first_and_last(db, row["id"]), group_table.to_review(db, row["id"])
    return {
        "id": row["id"],
        "count": row["count"],
        **group_table.suggestion(db, row),
        "first": first and shown_event(first)["start"],
        "last": last and shown_event(last)["start"],
        "waiting": sum(member["reviewed"] is None for member in members),
        "names": sorted({member["reviewed"] for member in members if (member["reviewed"] or "").strip()}),
        "clips": shown_events(db, (member["seq"] for member in members[:examples])),
    }


def sample(db: Database, survey: Survey, chosen: Filter, wanted: float, width: int, unheard: int) -> dict[str, Any]:
    """How the `chosen` species' validation stands, and what to listen to next, besides some that are `unheard`."""
    name, serving = chosen.names[0], db.fact("serving") or {}
    rows = validation.population(survey, chosen, name)
    found = validation.estimate(rows, answers := validation.answers_of(db, survey, chosen, name))
    threshold = found.threshold(wanted)
    return asdict(found) | {
        "unsure": sum(row["is_right"] is None for row in labels.answers(db, validation.sample_name(chosen), name)),
        "enough": validation.ENOUGH,
        "threshold": threshold,
        "kept": threshold and int((rows.knownness >= logit(threshold)).sum()),
        "applied": (db.fact("thresholds") or {}).get(serving.get("base_id"), {}).get(name),
        "picture": charts.validation(found, answers, wanted, width) if len(answers.is_right) else None,
        "queue": shown_events(db, validation.draw(rows, _AHEAD + unheard)),
    }
