"""Which bundles have been taught, and from which."""

import json
import time
from pathlib import Path
from typing import Any

from bioprof_daemon.store import journal, recordings
from bioprof_daemon.store.database import Database


def folder(db: Database, bundle_id: str) -> Path:
    return db.state_dir / "taught" / bundle_id


def active(db: Database, base_id: str) -> list[dict[str, Any]]:
    """The results of each lesson on this base that hasn't been rolled back, the latest first."""
    rows = db.execute("SELECT results FROM lessons WHERE base = ? AND active ORDER BY id DESC", base_id)
    return [json.loads(results) for (results,) in rows]


def base_of(db: Database, bundle_id: str) -> str:
    return db.value("SELECT base FROM lessons WHERE active AND bundle = ?", bundle_id) or bundle_id


def state(db: Database) -> str:
    """Changes whenever a lesson is given or rolled back, or a threshold is chosen on the page."""
    return f"{db.value('SELECT group_concat(id) FROM lessons WHERE active')} {db.fact('thresholds')}"


def choose_threshold(db: Database, base_id: str, name: str, score: float | None) -> None:
    """With None, the class goes back to its own."""
    with db.transaction():
        chosen = db.fact("thresholds") or {}
        own = chosen.get(base_id, {}) | {name: score}
        db.set_fact("thresholds", chosen | {base_id: {label: value for label, value in own.items() if value}})
        recordings.ask_for_replay(db)


def add(db: Database, base_id: str, results: dict[str, Any]) -> None:
    values = time.time(), base_id, results["bundle"], json.dumps(results)
    with db.transaction():
        recordings.ask_for_replay(db)
        journal.append(
            db, "lessons", [db.value("INSERT INTO lessons VALUES (NULL, ?, ?, ?, ?, 1, 1) RETURNING id", *values)]
        )


def roll_back(db: Database, base_id: str) -> bool:
    return _retire(db, "id = (SELECT max(id) FROM lessons WHERE base = ? AND active)", base_id)


def _retire(db: Database, condition: str, value: object) -> bool:
    retire = f"UPDATE lessons SET active = 0, revision = revision + 1 WHERE active AND {condition} RETURNING id"
    with db.transaction():
        retired = [number for (number,) in db.execute(retire, value)]
        journal.append(db, "lessons", retired)
        if retired:
            recordings.ask_for_replay(db)
    return bool(retired)


def retire_all_but(db: Database, count: int) -> set[str]:
    """Returns the bundles that none of the latest `count` lessons gave."""
    _retire(db, "id <= (SELECT max(id) FROM lessons) - ?", count)
    kept = {bundle for (bundle,) in db.execute("SELECT bundle FROM lessons ORDER BY id DESC LIMIT ?", count)}
    return {bundle for (bundle,) in db.execute("SELECT bundle FROM lessons")} - kept
