"""bioprof-daemon: listen until told to stop."""

import math
import time
from contextlib import ExitStack

import structlog

from bioprof_daemon import upkeep
from bioprof_daemon.analysis.serving import Serving
from bioprof_daemon.config.settings import Microphone, Settings, Stream
from bioprof_daemon.process import systemd
from bioprof_daemon.review.server import listen, serve
from bioprof_daemon.sources.directory import Directory
from bioprof_daemon.sources.live import Live
from bioprof_daemon.station import Station
from bioprof_daemon.store import recordings
from bioprof_daemon.store.disk_full import if_room
from bioprof_model.audio import WINDOW_S
from bioprof_model.errors import UsageError

_log = structlog.get_logger()


def run_daemon(settings: Settings) -> None:
    if not settings.sources:
        raise UsageError("there is nothing to listen to; give --watch DIR, --mic or --stream URL")
    station = Station(settings)
    db, threads, health, metrics = station.db, station.threads, station.health, station.metrics
    live = [source for source in settings.sources if isinstance(source, Microphone | Stream)]
    with ExitStack() as stack:
        with systemd.starting():
            stack.enter_context(station.opened())
            listener = stack.enter_context(listen(settings))
            serving = Serving(settings, db, metrics, _workers(settings))
        station.on_hangup = serving.reload_asked.set
        inbox, schedule = stack.enter_context(station.analysing(serving, len(live)))
        directories = station.directories(schedule.add)
        for directory in directories:
            threads.spawn("directory", directory.watch)
        listeners = []
        for source in live:
            stored_until = recordings.live_until(db, source.name, time.time())
            listening = Live(source, settings.hop_s, inbox, threads, metrics, station.source_states, stored_until)
            listeners.append(threads.spawn("live", listening.run))
        threads.spawn("bundle", lambda: serving.watch(threads))
        threads.spawn("upkeep", lambda: upkeep.follow(station, serving))
        metrics.healthy.set_function(lambda: health.problem(settings.stall_s) is None)
        url = serve(listener, settings, db, threads, health, metrics)
        _log.info("ready", page=url, metrics=f"{url}metrics", sources=", ".join(s.name for s in settings.sources))
        systemd.notify("READY=1")
        _supervise(station, dict(zip((folder.name for folder in settings.watch), directories, strict=True)))
        systemd.notify("STOPPING=1")
        inbox.refuse_files()
        for thread in listeners:
            thread.join(5)
    _log.info("stopped")


def _workers(settings: Settings) -> int | None:
    """Each takes memory, and live audio comes no faster than it sounds. Two can take 16 s over each window."""
    if settings.watch or any(source.channel == "each" for source in settings.sources):
        return None
    return math.ceil(2 * len(settings.sources) * WINDOW_S / settings.hop_s)


def _supervise(station: Station, directories: dict[str, Directory]) -> None:
    """Until told to stop: ping the watchdog while work moves, and leave the sources' states for `bioprof status`."""
    health, period_s, published, reported = station.health, systemd.watchdog_s(), None, None
    while True:
        stalled = health.stalled(min(period_s or station.settings.stall_s, station.settings.stall_s))
        if period_s and not stalled:
            systemd.notify("WATCHDOG=1")
        if stalled and stalled != reported:
            _log.error("work has stalled", task=stalled)
        reported = stalled
        sources = [
            {"name": name, "state": state, "backlog": None}
            | (directories[name].report() if name in directories else {})
            for name, state in sorted(station.source_states.by_source.items())
        ]
        if sources != published and not stalled and not health.trouble:
            with if_room():
                station.db.set_fact("sources", published := sources)
        if station.threads.stopping.wait(min(1, (period_s or 4) / 4)):
            return
