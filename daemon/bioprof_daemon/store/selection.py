"""Which stored results an export covers."""

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from bioprof_daemon.store.database import Database

_PRESENT = {
    "source": "SELECT DISTINCT source FROM recordings",
    "site": "SELECT DISTINCT site_name FROM recordings",
    "recorder": "SELECT DISTINCT recorder FROM recordings",
    "label": """SELECT DISTINCT name FROM events UNION SELECT scientific_name FROM events
                UNION SELECT name FROM labels UNION SELECT scientific_name FROM labels""",
    "bundle": "SELECT DISTINCT bundle FROM events",
}
_RECORDER = "source = ? AND recorder = ? AND shown"
_DATED = "FROM recordings WHERE source = ? AND shown AND analysed_s > 0 AND time_flag IS NOT 'impossible'"

Span = tuple[float, float]


@dataclass(frozen=True)
class Selection:
    since: float = -math.inf
    until: float = math.inf
    labels: Sequence[str] = ()
    sources: Sequence[str] = ()
    recorders: Sequence[str] = ()
    bundle: str | None = None
    """Results by this bundle, current or not, in place of the current ones."""
    sites: Sequence[str] = ()
    least_knownness: float = -math.inf
    confirmed: bool = False

    def events(self, db: Database, by_recording: bool = False) -> Iterator[sqlite3.Row]:
        """A label selects by the name that an event has after review, or by the scientific name that goes with it."""
        order = "file, key, start, channel, id" if by_recording else "start, id"
        chosen = f"""SELECT * FROM event_rows WHERE {self._places} AND iif(?3 IS NULL, shown, bundle = ?3)
                     AND start >= ?4 AND start < ?5
                     AND (?6 = '[]' OR name IN {_listed(6)} OR species IN {_listed(6)})
                     AND (?7 = '[]' OR site IN {_listed(7)})
                     AND (kind != 'detection' OR knownness >= ?8 OR review = 'corrected')
                     AND (NOT ?9 OR review IN ('confirmed', 'corrected')) ORDER BY {order}"""
        values = self.since, self.until, json.dumps(self.labels), json.dumps(self.sites), self.least_knownness
        return db.execute(chosen, *self._lists, self.bundle, *values, self.confirmed)

    def listening(self, db: Database) -> list[tuple[str, str]]:
        """Each source and recorder."""
        distinct = f"SELECT DISTINCT source, recorder FROM recordings WHERE shown AND {self._places}"
        distinct += f" AND (?3 = '[]' OR site_name IN {_listed(3)}) ORDER BY 1, 2"
        return db.execute(distinct, *self._lists, json.dumps(self.sites)).fetchall()

    @property
    def _places(self) -> str:
        return f"(?1 = '[]' OR source IN {_listed(1)}) AND (?2 = '[]' OR recorder IN {_listed(2)})"

    @property
    def _lists(self) -> tuple[str, str]:
        return json.dumps(self.sources), json.dumps(self.recorders)


def _listed(parameter: int) -> str:
    return f"(SELECT value FROM json_each(?{parameter}))"


def present(db: Database, what: str) -> set[str]:
    """Every source, recorder, label or bundle."""
    return {name for (name,) in db.execute(_PRESENT[what]) if name}


def analysed_spans(db: Database, source: str, recorder: str) -> Iterator[Span]:
    return db.execute(
        f"SELECT start, start + analysed_s FROM recordings WHERE {_RECORDER} ORDER BY 1", source, recorder
    )


def flat_spans(db: Database, source: str, recorder: str) -> Iterator[tuple[int, Iterator[Span]]]:
    """By channel, with 0 for the times when all that were analysed are flat."""
    flat = f"""SELECT f.channel, start + window * hop_s, start + min(analysed_s, window * hop_s + 8)
               FROM recordings JOIN flat_windows f ON recording = id WHERE {_RECORDER} ORDER BY 1, 2"""
    for channel, rows in groupby(db.execute(flat, source, recorder), lambda row: row[0]):
        yield channel, (row[1:] for row in rows)


def lost_spans(db: Database, source: str) -> Iterator[Span]:
    return db.execute("SELECT start, end FROM gaps WHERE source = ? ORDER BY 1", source)


def failure_times(db: Database, source: str, recorder: str) -> list[float]:
    failed = f"SELECT start FROM recordings WHERE {_RECORDER} AND outcome = 'failed'"
    return [start for (start,) in db.execute(failed, source, recorder)]


def season(db: Database, source: str, recorder: str) -> tuple[float | None, float | None]:
    """From the recorder's first recording until its source's last, leaving out those with impossible clocks."""
    first = db.value(f"SELECT min(start) {_DATED} AND recorder = ?", source, recorder)
    return first, db.value(f"SELECT max(start + analysed_s) {_DATED}", source)


def thresholds_used(db: Database) -> list[tuple[str, str, float]]:
    """Each bundle, class and threshold among the current detections."""
    return db.execute(
        "SELECT DISTINCT bundle, nearest, threshold FROM events WHERE shown AND kind = 'detection'"
    ).fetchall()


def hops_used(db: Database) -> list[float]:
    return [hop_s for (hop_s,) in db.execute("SELECT DISTINCT hop_s FROM recordings WHERE shown ORDER BY 1")]


def file_of(db: Database, recording: int) -> str | None:
    return db.value("SELECT file FROM recordings WHERE id = ?", recording)
