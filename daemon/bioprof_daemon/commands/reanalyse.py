"""bioprof reanalyse: score stored recordings with another bundle, keeping the earlier results."""

import os
from argparse import Namespace
from collections import deque
from pathlib import Path

import structlog

from bioprof_daemon.outputs.selection import Selection
from bioprof_daemon.serving import Serving
from bioprof_daemon.settings import Folder, Settings
from bioprof_daemon.sources.visit import Visit
from bioprof_daemon.station import Station
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database


def run(settings: Settings, options: Namespace) -> None:
    Database.existing(settings.state_dir).close()
    station = Station(settings.model_copy(update={"mqtt": None, "notify": []}))
    with station.opened():
        served = station.db.fact("serving")
        serving = Serving(settings, station.db, station.metrics)
        station.db.set_fact("serving", served)  # teaching goes on from the daemon's bundle, not this one
        bundle = serving.scorer.bundle.id
        condition, values = Selection(sources=options.source).where()
        stale = recordings.select(
            station.db,
            f"""shown AND outcome = 'done' AND run != ? AND {condition} AND (
                    EXISTS (SELECT 1 FROM events WHERE recording = recordings.id AND bundle != ?)
                    OR NOT EXISTS (SELECT 1 FROM events WHERE recording = recordings.id)
                ) ORDER BY path""",
            bundle,
            *values,
            bundle,
        )
        finished: deque[bool] = deque()

        def count(visit: Visit) -> None:
            finished.append(bool(visit.recording and visit.recording.outcome == "done"))

        with station.analysing(serving, run=bundle) as (_, schedule):
            folders = {name: Folder(name=name, path=Path("/")) for name in {old.source for old in stale}}
            for old in stale:
                if old.path:
                    visit = Visit(folders[old.source], Path(os.fsdecode(old.path)), redo=old, finished=count)
                    schedule.add(visit, ())
                else:
                    finished.append(False)
            complete = station.wait_until(lambda: len(finished) == len(stale))
    counts = {"recordings": sum(finished), "missing_or_changed": len(finished) - sum(finished)}
    structlog.get_logger().info("reanalysed" if complete else "stopped; run it again to go on", bundle=bundle, **counts)
