"""How each source is doing, for `bioprof status` and the page."""

import os
import shutil
from typing import Any

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.records import iso
from bioprof_daemon.store.database import Database
from bioprof_model.errors import UsageError
from bioprof_model.support.files import printable

_FULL_MB = 2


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
              WHERE source = ? AND shown AND analysed_s > 0 AND time_flag IS NOT 'impossible'
              ORDER BY start DESC LIMIT 1"""
    return [
        {
            "name": name,
            "state": live[name]["state"] if running and name in live else "stopped",
            "backlog": live[name].get("backlog") if running and name in live else 0,
            "unfinished": 0 if running else own.get("reading", 0),
            "done": own.get("done", 0),
            "failed": own.get("failed", 0) + live.get(name, {}).get("unreadable_count", 0),
            "passed_over": live.get(name, {}).get("passed_over", {}),
            "heard_until": iso(round(heard[0]), heard[1]) if (heard := db.execute(last, name).fetchone()) else None,
        }
        for name, own in sorted(counts.items())
    ]


def flawed_files(db: Database, count: int) -> list[dict[str, Any]]:
    """The latest files that failed or were analysed in spite of a flaw."""
    flawed = "SELECT file, outcome, reason FROM recordings WHERE reason IS NOT NULL AND shown ORDER BY id DESC LIMIT ?"
    unreadable = (own for source in db.fact("sources") or [] for own in source.get("unreadable", []))
    found = [{"file": file, "outcome": "failed", "reason": reason} for file, reason in unreadable]
    return [*found, *map(dict, db.execute(flawed, count))][:count]


def problems(db: Database, settings: Settings) -> list[str]:
    """What keeps the station from doing its job, each with its cure."""
    free_mb, found = shutil.disk_usage(db.state_dir).free / 1e6, []
    if free_mb < _FULL_MB:
        found.append(f"The disk of {printable(db.state_dir)} is full, so nothing can be stored. Free some space.")
    elif free_mb < settings.min_free_mb and settings.clips_mb:
        found.append(f"There is no room for clips: {free_mb:.0f} MB are free. Free some space, or lower `min_free_mb`.")
    if not os.access(db.clips_dir, os.W_OK):
        found.append(f"Clips can't be saved in {printable(db.clips_dir)}. Check its owner and permissions.")
    if (aside := db.fact("damaged")) and os.path.lexists(aside):
        found.append(f"The store was damaged, and what was sound is kept. Check your results, then delete {aside}.")
    for source in db.fact("sources") or []:
        if count := source.get("unreadable_count"):
            (first, _), others = source["unreadable"][0], f" and {count - 1} more" * (count > 1)
            found.append(f"{first}{others} can't be read. Check its permissions, and the card or disk that it is on.")
    try:
        current_sites(settings)
    except UsageError as error:
        found.append(f"{error}.")
    return found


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
