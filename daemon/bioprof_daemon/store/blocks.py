"""Events and recordings as arrays, a block of rows at a time, so that millions can be filtered within a request.

A block is made when it is first wanted and kept in the store. Triggers remove it when one of its rows changes.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import may_pass

Kind: TypeAlias = Literal["events", "recordings"]
REVIEWS = ("unreviewed", "confirmed", "corrected", "rejected", "unsure")
UNDATED = -1
"""The `minute` of a recording whose clock was impossible."""
SAID_BY_A_PERSON = 30.0
"""The knownness of an event that has no score for its name."""
_SHIFT = 14

_EVENTS = f"""
    SELECT e.name, iif(e.name = e.decided, e.scientific_name, l.scientific_name), r.site_name, r.source, r.recorder,
           seq, iif(r.time_flag IS 'impossible', {UNDATED}, CAST((e.start + r.utc_offset_s) / 60 AS INTEGER)),
           iif(e.name = e.decided OR l.scientific_name = e.scientific_name, e.knownness, {SAID_BY_A_PERSON}),
           CASE WHEN reviewed IS NULL THEN 0 WHEN reviewed = '' THEN 3 WHEN reviewed = ' ' THEN 4
                WHEN reviewed = decided OR l.scientific_name = e.scientific_name THEN 1 ELSE 2 END,
           e.clip IS NOT NULL OR (r.path IS NOT NULL AND NOT speech), l.sample IS NOT NULL AND l.name IS NOT NULL, e.id
    FROM events e JOIN recordings r ON r.id = e.recording LEFT JOIN labels l ON l.id = e.label
    WHERE seq >= ? AND seq < ? AND +e.shown AND e.name != 'background'"""
_EVENT_TYPES = {"seq": "i8", "minute": "i4", "knownness": "f4", "review": "i1", "audible": "?", "answered": "?"}

# Time without a signal is taken off again, ten minutes at a time, by rows of negative length.
_RECORDINGS = """
    WITH own AS (SELECT * FROM recordings WHERE id >= ? AND id < ? AND +shown AND outcome != 'lost'),
    spans AS (
        SELECT id, 0 AS offset_s, analysed_s AS seconds FROM own UNION ALL
        SELECT id, min(window) * hop_s, -min(analysed_s - min(window) * hop_s, count(*) * hop_s)
        FROM own JOIN flat_windows f ON f.recording = id AND f.channel = 0
        GROUP BY id, CAST(window * hop_s / 600 AS INTEGER)
    )
    SELECT site_name, source, recorder, recorder_from, site IS NOT NULL, coalesce(site_place, own_place, given_place),
           CASE WHEN site_place > '' THEN 'sites.csv' WHEN own_place > '' THEN 'recorder' ELSE 'settings' END,
           time_source, clock_error_s, utc_offset_s,
           id, start + utc_offset_s + offset_s, seconds, time_flag IS NOT 'impossible', outcome = 'failed'
    FROM spans JOIN own USING (id)"""
_RECORDING_TYPES = {"id": "i8", "start": "f8", "seconds": "f8", "dated": "?", "failed": "?"}
_RECORDING_WORDS = 10


@dataclass(frozen=True, eq=False)
class Block:
    """Each row's `unit` is a place in `units`, whose entries begin with a site, a source and a recorder.

    Events are in order of their `names`, each a name and a scientific name, which begin at the rows in `starts`. Within
    a name, the surest come first.
    """

    arrays: dict[str, NDArray[Any]]
    units: list[tuple[Any, ...]]
    names: list[tuple[str, str | None]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]


class Blocks:
    """Those of one kind, held in memory."""

    def __init__(self, db: Database, kind: Kind) -> None:
        self._db, self._kind, self._lock = db, kind, threading.Lock()
        self._held: dict[int, Block] = {}

    def current(self) -> list[Block]:
        with self._lock:
            stored = dict(self._db.execute("SELECT number, id FROM blocks WHERE kind = ?", self._kind).fetchall())
            found = [self._get(number, stored.get(number)) for number in range(_count(self._db, self._kind))]
            self._held = {row: block for row, block in found if row}
        return [block for _, block in found if block.units]

    def _get(self, number: int, row: int | None) -> tuple[int | None, Block]:
        if row in self._held:
            return row, self._held[row]
        if kept := self._db.execute("SELECT words, arrays FROM blocks WHERE id = ?", row).fetchone():
            units, names = (list(map(tuple, own)) for own in json.loads(kept["words"]))
            return row, Block(safetensors.numpy.load(kept["arrays"]), units, names)
        return _make(self._db, self._kind, number)


def make_missing(db: Database, most: int) -> None:
    """Ahead of any request. The last block of each kind is still filling."""
    kinds: tuple[Kind, ...] = ("events", "recordings")
    for kind in kinds:
        stored = {number for (number,) in db.execute("SELECT number FROM blocks WHERE kind = ?", kind)}
        for number in sorted(set(range(_count(db, kind) - 1)) - stored)[:most]:
            _make(db, kind, number)


def _count(db: Database, kind: Kind) -> int:
    return 1 + ((db.value(f"SELECT max(rowid) FROM {kind}") or 0) >> _SHIFT)


def _make(db: Database, kind: Kind, number: int) -> tuple[int | None, Block]:
    """Under the write lock, so that no change falls between reading and keeping it. A full disk only slows this."""
    try:
        with db.transaction():
            block = _read(db, kind, number)
            values = kind, number, json.dumps([block.units, block.names]), safetensors.numpy.save(block.arrays)
            return db.value("REPLACE INTO blocks VALUES (NULL, ?, ?, ?, ?) RETURNING id", *values), block
    except sqlite3.OperationalError as error:
        if not may_pass(error) and error.sqlite_errorcode != sqlite3.SQLITE_READONLY:
            raise
        return None, _read(db, kind, number)


def _read(db: Database, kind: Kind, number: int) -> Block:
    cursor = db.connection.cursor()
    cursor.row_factory = None
    rows = cursor.execute(_EVENTS if kind == "events" else _RECORDINGS, (number << _SHIFT, (number + 1) << _SHIFT))
    if not (columns := list(zip(*rows, strict=True))):
        return Block({}, [], [])
    if kind == "recordings":
        units, unit = _numbered(zip(*columns[:_RECORDING_WORDS], strict=True))
        return Block(_typed(_RECORDING_TYPES, columns[_RECORDING_WORDS:]) | {"unit": unit}, units, [])
    (names, name), (units, unit) = (_numbered(zip(*own, strict=True)) for own in (columns[:2], columns[2:5]))
    # An event's id is a hash, so its first digits give an order that is as good as random and never changes.
    lots = np.array(columns[-1], "S8").view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    arrays: dict[str, NDArray[Any]] = _typed(_EVENT_TYPES, columns[5:-1]) | {
        "unit": unit,
        "lot": lots.astype(np.uint32),
    }
    order = np.lexsort((-arrays["knownness"], name))
    starts = np.searchsorted(name[order], np.arange(len(names) + 1))
    return Block({key: values[order] for key, values in arrays.items()} | {"starts": starts}, units, names)


def _numbered(values: Iterable[Any]) -> tuple[list[Any], NDArray[np.int16]]:
    places: dict[Any, int] = {}
    numbers = np.array([places.setdefault(value, len(places)) for value in values], np.int16)
    return list(places), numbers


def _typed(types: dict[str, str], columns: list[tuple[Any, ...]]) -> dict[str, NDArray[Any]]:
    return {name: np.array(column, kind) for (name, kind), column in zip(types.items(), columns, strict=True)}
