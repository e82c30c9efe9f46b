"""Effort: how much of each hour each recorder was heard, so that "absent" can be told from "not listening"."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from bioprof_daemon.exports.rows import Row
from bioprof_daemon.records import iso
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.selection import (
    Selection,
    Span,
    analysed_spans,
    failure_times,
    flat_spans,
    lost_spans,
    season,
)
from bioprof_model.errors import UsageError

COLUMNS = {"source": str, "recorder": str, "hour": str, "analysed_s": float, "gap_s": float, "flat_s": float}
COLUMNS |= {"lost_s": float, "failed_files": int, "flat_channels": str}
_HOUR, _MAX_YEARS = 3600, 30


def effort(db: Database, selection: Selection) -> Iterator[Row]:
    """A row for every UTC hour from a recorder's first until its source's last, or as the selection says."""
    for source, recorder in selection.listening(db):
        heard, lost = _by_hour(analysed_spans(db, source, recorder)), _by_hour(lost_spans(db, source))
        by_channel = {channel: _by_hour(spans) for channel, spans in flat_spans(db, source, recorder)}
        flat = by_channel.pop(0, defaultdict(float))
        failed = Counter(int(start // _HOUR) for start in failure_times(db, source, recorder))
        for hour in sorted({*_hours(db, selection, source, recorder), *heard, *lost, *failed}):
            if selection.since < (hour + 1) * _HOUR and hour * _HOUR < selection.until:
                seconds = (round(value, 3) for value in (heard[hour], _HOUR - heard[hour], flat[hour], lost[hour]))
                dead = ", ".join(f"{number}: {own[hour]:g} s" for number, own in by_channel.items() if hour in own)
                values = source, recorder, iso(hour * _HOUR), *seconds, failed[hour], dead
                yield dict(zip(COLUMNS, values, strict=True))


def _hours(db: Database, selection: Selection, source: str, recorder: str) -> range:
    """Recordings with impossible clocks get their own hours, but don't stretch this range."""
    first, last = season(db, source, recorder)
    first = selection.since if math.isfinite(selection.since) else first
    last = selection.until if math.isfinite(selection.until) else last
    if first is None or last is None:
        return range(0)
    if last - first > _MAX_YEARS * 366 * 24 * _HOUR:
        raise UsageError(f"effort covers at most {_MAX_YEARS} years; narrow it with --from and --to")
    return range(int(first // _HOUR), math.ceil(last / _HOUR))


def _by_hour(spans: Iterable[Span]) -> dict[int, float]:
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
