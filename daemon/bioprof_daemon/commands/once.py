"""bioprof-daemon --once: analyse what is there, and exit."""

from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing

import structlog

from bioprof_daemon import upkeep
from bioprof_daemon.analysis.cluster import Cluster
from bioprof_daemon.analysis.model_choice import current_model
from bioprof_daemon.analysis.serving import Serving, announce
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.sources.directory import Directory
from bioprof_daemon.sources.reader import FileVisit
from bioprof_daemon.station import Station
from bioprof_daemon.store import recordings
from bioprof_daemon.store.disk_full import if_room
from bioprof_model.errors import UsageError

_log = structlog.get_logger()


def run_once(settings: Settings) -> int:
    station = _station(settings)
    with (
        station.opened(),
        station.analysing(serving := Serving(settings, station.db, station.metrics)) as (_, schedule),
    ):
        upkeep.replay(station, serving)
        directories = station.directories(schedule.add)
        return _take_all(station, directories, lambda: _see_through(station, directories))


def run_on_cluster(settings: Settings, address: str) -> int:
    station, visits = _station(settings), deque[FileVisit]()
    with station.opened():
        model = current_model(settings, station.db)
        with closing(Cluster(address, settings, model, station.threads)) as cluster:
            device = f"{cluster.slots} x {cluster.device}"
            announce(model, settings, station.db, station.metrics, device, settings.precision)
            station.now_running()
            reader = station.reader(cluster.cut)

            def work() -> bool:
                for items, heard in cluster.read(reader, visits):
                    station.writer.write(items, heard, model)
                return _see_through(station, directories)

            directories = station.directories(lambda visit, _rank: visits.append(visit))
            return _take_all(station, directories, work)


def _station(settings: Settings) -> Station:
    if not settings.watch:
        raise UsageError("--once analyses folders; give --watch DIR")
    for folder in settings.watch:
        if not folder.path.is_dir():
            raise UsageError(f"{folder.path} is not a folder; check --watch")
    return Station(settings)


def _see_through(station: Station, directories: list[Directory]) -> bool:
    return not station.threads.stopping.is_set() and station.wait_until(lambda: not any(d.backlog for d in directories))


def _take_all(station: Station, directories: list[Directory], work: Callable[[], bool]) -> int:
    """`work` sees the queued files through, and is false if told to stop. Returns the exit status."""
    if done := sum(directory.take_all() for directory in directories):
        _log.info("files analysed before are skipped; see `bioprof export` and `bioprof reanalyse`", files=done)
    while work() and (waiting := [directory for directory in directories if directory.deferred]):
        for directory in waiting:
            directory.take_all()
    reports = [directory.report() for directory in directories]
    if passed_over := sum((Counter(report["passed_over"]) for report in reports), Counter()):
        _log.info("files that aren't audio were passed over", **passed_over)
    if undated := sum(recordings.count_undated(station.db, folder.name) for folder in station.settings.watch):
        _log.warning(
            f"{undated} files are dated only by their modification time, which copying often resets; "
            "if their names hold a time, set `time_pattern`",
            files=undated,
        )
    with if_room():
        station.db.set_fact("sources", [{"state": "stopped"} | report for report in reports])
    return int(any(directory.had_errors for directory in directories))
