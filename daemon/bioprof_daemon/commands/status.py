"""bioprof status."""

import json
from argparse import Namespace

from bioprof_daemon.analysis.model_choice import as_served
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.terminal import harmless, readable
from bioprof_daemon.store import events, status
from bioprof_daemon.store.opening import existing


def run(settings: Settings, options: Namespace) -> None:
    with existing(settings.state_dir) as db:
        serving, count, duplicates = db.fact("serving") or {}, options.count, status.duplicates(db)
        report = {
            "running": db.in_use(),
            "bundle": serving.get("bundle"),
            "damaged_store": db.fact("damaged"),
            "problems": status.problems(db, as_served(settings, db)),
            "sources": status.sources(db),
            "files": status.flawed_files(db, count),
            "duplicate_count": len(duplicates),
            "duplicates": duplicates[:count],
            "gaps": status.gaps(db, count),
            "events": [
                (events.as_reviewed if row["review"] else events.public)(row) for row in events.latest(db, count)
            ],
        }
    if options.json:
        print(json.dumps(report, indent=1))
        return
    lines = [
        f"{'Running' if report['running'] else 'Not running'}; bundle {report['bundle']} on {serving.get('device')}"
    ]
    lines += report["problems"]
    source = "{name}: {state}; {backlog} waiting, {done} files done, {failed} failed; heard until {heard_until}"
    sections = {
        "Sources": [source.format(**row | {"backlog": row["backlog"] or 0}) for row in report["sources"]],
        "Files with problems": ["{file}: {outcome}: {reason}".format(**row) for row in report["files"]],
        "Passed over, as not audio": [
            f"{row['name']}: " + ", ".join(f"{count} {suffix}" for suffix, count in row["passed_over"].items())
            for row in report["sources"]
            if row["passed_over"]
        ],
        f"Duplicates, not counted ({len(duplicates)})": ["{file} = {of}".format(**row) for row in report["duplicates"]],
        "Lost audio": ["{start}  {source}: {seconds} s, {reason}".format(**row) for row in report["gaps"]],
        "Latest events": [readable(event) for event in report["events"]],
    }
    for title, entries in sections.items():
        lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
    print("\n".join(map(harmless, lines)))
