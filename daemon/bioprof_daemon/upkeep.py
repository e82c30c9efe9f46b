"""Keeping stored results in step with sites.csv, lessons and thresholds, with or without a running daemon."""

from contextlib import nullcontext

import structlog

from bioprof_daemon.analysis.model_choice import current_model
from bioprof_daemon.analysis.replay import replay_if_asked
from bioprof_daemon.analysis.serving import Serving
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.sources.placing import correct_stored, source_zones
from bioprof_daemon.station import Station
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room
from bioprof_model.errors import UsageError

_log = structlog.get_logger()


def catch_up(db: Database, settings: Settings) -> int | None:
    """Returns how many recordings were decided again, or None if a running daemon will see to it."""
    sites = current_sites(settings)
    if db.in_use():
        return None
    if (db.fact("placed") or {"sites": ""})["sites"] == sites.id and not db.fact("replay_asked"):
        return 0
    with db.analysing():
        correct_stored(db, sites, {})
        return (
            sum(replay_if_asked(db, settings, current_model(settings, db), nullcontext))
            if db.fact("replay_asked")
            else 0
        )


def follow(station: Station, serving: Serving) -> None:
    """Until told to stop. A replay takes turns with new audio."""
    reported = None
    while not station.threads.stopping.wait(1):
        try:
            sites, reported = current_sites(station.settings), None
        except UsageError as error:
            sites = station.writer.sites
            if reported != (reported := str(error)):
                _log.error("sites.csv is refused; keeping the last one", reason=reported)
        with if_room():
            if sites.id != station.writer.sites.id:
                with station.writer.paused():
                    correct_stored(station.db, sites, source_zones(station.settings))
                    station.writer.sites = sites
            # The pause lets the batches that the last model began be stored.
            if station.db.fact("replay_asked") and serving.is_current() and not station.threads.stopping.wait(1):
                replay(station, serving)


def replay(station: Station, serving: Serving) -> None:
    model, count = serving.scorer.model, 0
    for replayed in (
        replay_if_asked(station.db, station.settings, model, station.writer.paused) if serving.is_current() else ()
    ):
        count += replayed
        if station.threads.stopping.wait(0.01) or serving.scorer.model is not model:
            break
    if count:
        _log.info("stored recordings were decided again", bundle=model.id, recordings=count)
