"""How each source is doing, for `bioprof status` and the page."""

import os
from typing import Any

from bioprof_daemon.records import iso
from bioprof_daemon.store.database import Database
from bioprof_model.files import printable


def sources(db: Database) -> list[dict[str, Any]]:
    """States and backlogs are the running daemon's; without one, each source is "stopped"."""
    running = db.in_use()
    live = {source["name"]: source for source in db.fact("sources") or []}
    counts: dict[str, dict[str, int]] = {name: {} for name in live}
    for name, outcome, count in db.execute(
        "SELECT source, outcome, count(*) FROM recordings WHERE shown GROUP BY 1, 2"
    ):
        counts.setdefault(name, {})[outcome] = count
    last = """SELECT start + analysed_s, utc_offset_s FROM recordings
              WHERE source = ? AND shown AND analysed_s > 0 ORDER BY start DESC LIMIT 1"""
    return [
        {
            "name": name,
            "state": live[name]["state"] if running and name in live else "stopped",
            "backlog": live[name]["backlog"] if running and name in live else own.get("reading", 0),
            "done": own.get("done", 0),
            "failed": own.get("failed", 0),
            "heard_until": iso(round(heard[0]), heard[1]) if (heard := db.execute(last, name).fetchone()) else None,
        }
        for name, own in sorted(counts.items())
    ]


def flawed_files(db: Database, count: int) -> list[dict[str, Any]]:
    """The latest files that failed or were analysed in spite of a flaw."""
    flawed = "SELECT file, outcome, reason FROM recordings WHERE reason IS NOT NULL AND shown ORDER BY id DESC LIMIT ?"
    return [dict(row) for row in db.execute(flawed, count)]


def duplicates(db: Database) -> list[dict[str, str]]:
    """The files that hold another's audio, the latest first. If the original has gone, a copy stands in for it."""
    rows = db.execute(
        "SELECT c.path, r.path, file FROM copies c JOIN recordings r ON r.id = recording ORDER BY c.rowid"
    )
    found, originals = [], dict[str, str]()
    for path, original, file in rows:
        if os.path.lexists(path):
            name = printable(os.fsdecode(path))
            of = file if original and os.path.lexists(original) else originals.setdefault(file, name)
            found += [{"file": name, "of": of}] * (of != name)
    return found[::-1]


def gaps(db: Database, count: int) -> list[dict[str, Any]]:
    """The latest losses of live audio."""
    rows = db.execute("SELECT source, start, end, reason FROM gaps ORDER BY start DESC LIMIT ?", count)
    return [
        {"source": source, "start": iso(start), "seconds": round(end - start, 1), "reason": reason}
        for source, start, end, reason in rows
    ]
