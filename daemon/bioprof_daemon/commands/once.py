"""bioprof-daemon --once: analyse what is there, and exit."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import structlog

from bioprof_daemon.cluster import Cluster, ScoredWindow
from bioprof_daemon.records import Slice
from bioprof_daemon.serving import Serving, announce, current_bundle
from bioprof_daemon.settings import Settings
from bioprof_daemon.sources.directory import Directory
from bioprof_daemon.sources.reader import Reader, Visit
from bioprof_daemon.station import Station
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import UsageError
from bioprof_model.scorer import check_encoder

_MAX_OPEN_FILES, _ITEMS_A_COMMIT = 256, 256
_log = structlog.get_logger()


def check_once(settings: Settings) -> None:
    if not settings.watch:
        raise UsageError("--once analyses folders; give --watch DIR")
    for folder in settings.watch:
        if not folder.path.is_dir():
            raise UsageError(f"{folder.path} is not a folder; check --watch")


def take_all(directories: list[Directory]) -> None:
    if done := sum(directory.take_all() for directory in directories):
        _log.info("files analysed before are skipped; see `bioprof export` and `bioprof reanalyse`", files=done)


def run_once(settings: Settings) -> int:
    check_once(settings)
    station = Station(settings)
    with station.opened(), station.analysing(Serving(settings, station.db, station.metrics)) as (_, schedule):
        take_all(directories := station.directories(schedule.add))
        station.wait_until(lambda: not any(directory.backlog for directory in directories))
    return int(any(directory.errors for directory in directories))


def run_on_cluster(settings: Settings, address: str) -> int:
    check_once(settings)
    station, visits = Station(settings), list[Visit]()
    with station.opened():
        bundle = current_bundle(settings, station.db)
        check_encoder(bundle, encoder := open_encoder(settings.encoder or bundle.encoder))
        cluster = Cluster(address, settings, bundle, encoder, station.health)
        announce(
            bundle, settings, station.db, station.metrics, f"{cluster.slots} x {cluster.device}", settings.precision
        )
        station.now_running()
        take_all(directories := station.directories(lambda visit, _rank: visits.append(visit)))
        reader, ahead = (
            Reader(settings, station.db, station.metrics, cutter=cluster.cut),
            min(_MAX_OPEN_FILES, 4 * cluster.slots),
        )
        with closing(cluster), ThreadPoolExecutor(ahead) as pool:
            reading = (pool.submit(list, reader.read(visit)) for visit in visits)
            begun = deque(islice(reading, ahead))
            try:
                while begun and not station.health.stopping.is_set():
                    items = begun.popleft().result()
                    begun.extend(islice(reading, 1))
                    for start in range(0, len(items), _ITEMS_A_COMMIT):
                        batch = items[start : start + _ITEMS_A_COMMIT]
                        windows = [window for item in batch if isinstance(item, Slice) for window in item.windows]
                        station.writer.write(
                            batch, [w.verdict for w in windows if isinstance(w, ScoredWindow)], bundle, encoder
                        )
            finally:
                station.health.stopping.set()
    return int(any(directory.errors for directory in directories))
