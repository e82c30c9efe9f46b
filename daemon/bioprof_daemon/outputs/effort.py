"""Effort: how much of each hour each recorder was heard, so that "absent" can be told from "not listening"."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from bioprof_daemon.outputs.selection import Row, Selection
from bioprof_daemon.records import iso
from bioprof_daemon.store.database import Database
from bioprof_model.errors import UsageError

COLUMNS = {"source": str, "recorder": str, "hour": str, "analysed_s": float, "gap_s": float, "flat_s": float}
COLUMNS |= {"lost_s": float, "failed_files": int}
_HOUR, _MAX_YEARS = 3600, 30

_Span = tuple[float, float]


def effort(db: Database, selection: Selection) -> Iterator[Row]:
    """A row for every UTC hour from a recorder's first until its source's last, or as the selection says."""
    condition, values = selection.where()
    recorders = db.execute(
        f"SELECT DISTINCT source, recorder FROM recordings WHERE shown AND {condition} ORDER BY 1, 2", *values
    )
    for source, recorder in recorders.fetchall():
        own = "source = ? AND recorder = ? AND shown"
        heard = _by_hour(
            db.execute(f"SELECT start, start + analysed_s FROM recordings WHERE {own} ORDER BY 1", source, recorder)
        )
        flats = f"""SELECT start + window * hop_s, start + min(analysed_s, window * hop_s + 8)
                    FROM recordings JOIN flat_windows ON recording = id WHERE {own} ORDER BY 1"""
        flat = _by_hour(db.execute(flats, source, recorder))
        lost = _by_hour(db.execute("SELECT start, end FROM gaps WHERE source = ? ORDER BY 1", source))
        failures = db.execute(f"SELECT start FROM recordings WHERE {own} AND outcome = 'failed'", source, recorder)
        failed = Counter(int(start // _HOUR) for (start,) in failures)
        for hour in sorted({*_hours(db, selection, source, recorder), *heard, *lost, *failed}):
            if selection.since < (hour + 1) * _HOUR and hour * _HOUR < selection.until:
                seconds = (round(value, 3) for value in (heard[hour], _HOUR - heard[hour], flat[hour], lost[hour]))
                yield dict(zip(COLUMNS, (source, recorder, iso(hour * _HOUR), *seconds, failed[hour]), strict=True))


def _hours(db: Database, selection: Selection, source: str, recorder: str) -> range:
    """Recordings with impossible clocks get their own hours, but don't stretch this range."""
    dated = "FROM recordings WHERE source = ? AND shown AND analysed_s > 0 AND time_flag IS NOT 'impossible'"
    first, last = selection.since, selection.until
    if not math.isfinite(first):
        first = db.value(f"SELECT min(start) {dated} AND recorder = ?", source, recorder)
    if not math.isfinite(last):
        last = db.value(f"SELECT max(start + analysed_s) {dated}", source)
    if first is None or last is None:
        return range(0)
    if last - first > _MAX_YEARS * 366 * 24 * _HOUR:
        raise UsageError(f"effort covers at most {_MAX_YEARS} years; narrow it with --from and --to")
    return range(int(first // _HOUR), math.ceil(last / _HOUR))


def _by_hour(spans: Iterable[_Span]) -> dict[int, float]:
    """The seconds that spans, in order of their starts, cover in each hour. Overlaps count once."""
    seconds: dict[int, float] = defaultdict(float)
    covered = -math.inf
    for start, end in spans:
        covered = max(covered, start)
        while covered < end:
            hour = int(covered // _HOUR)
            step = min(end, (hour + 1) * _HOUR)
            seconds[hour] += step - covered
            covered = step
    return seconds
