"""From a batch's verdicts to one transaction: events, embeddings, groups, clips, alerts and progress together."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import structlog

from bioprof_daemon.alerts import Alerts
from bioprof_daemon.health import Health
from bioprof_daemon.outputs.metrics import Metrics
from bioprof_daemon.records import Event, Gap, Item, Note, Slice, iso
from bioprof_daemon.review import clips, groups
from bioprof_daemon.review.frames import Frame
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import events as event_table
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database, may_pass
from bioprof_model.bundle import Bundle
from bioprof_model.encoders import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.scorer import Verdict

Result = TypeVar("Result")

_RETRY_S = 1
_FLAT_DBFS = -90
_log = structlog.get_logger()


class Writer:
    def __init__(self, db: Database, settings: Settings, health: Health, metrics: Metrics) -> None:
        self._db, self._settings, self._health, self._metrics = db, settings, health, metrics
        self._clips, self._alerts = clips.Clips(db, settings), Alerts(db, settings.alert_cooldown_s)
        self._embedding_id = ""
        self._frame: Frame
        self._groups: groups.Groups
        self.listeners: list[Callable[[], None]] = []

    def write(self, items: Sequence[Item], verdicts: Sequence[Verdict], bundle: Bundle, encoder: Encoder) -> None:
        """`verdicts` has one for each window of the slices among `items`."""
        if bundle.embedding_id != self._embedding_id:
            self._frame = patiently(lambda: Frame.of(self._db, bundle), self._health)
            self._groups, self._embedding_id = (
                groups.Groups(self._db, self._frame, encoder.suggest),
                bundle.embedding_id,
            )
        places = [(item, window) for item in items if isinstance(item, Slice) for window in item.windows]
        scored = [Event(i.recording, w, verdict, i.fresh) for (i, w), verdict in zip(places, verdicts, strict=True)]
        events = [event for event in scored if event.verdict.kind != "background"]
        embeddings = np.array([event.verdict.embedding for event in events]).reshape(-1, len(self._frame.space.mean))
        directions, alerts = self._frame.directions(embeddings), []
        for event, direction in zip(events, directions, strict=True):
            if event.verdict.kind == "unknown":
                event.group, event.likeness, size = self._groups.add(direction)
                if kind := self._alerts.consider(event, size, time.time()):
                    alerts.append((kind, event))
        saved = self._clips.save(events)

        def commit() -> None:
            with self._db.transaction() as connection:
                rows = _store_progress(connection, items)
                flat = ((rows[w.recording.key][0], w.window.index) for w in scored if w.verdict.level_db < _FLAT_DBFS)
                connection.executemany("INSERT OR IGNORE INTO flat_windows VALUES (?, ?)", flat)
                self._groups.save(connection)
                for event in events:
                    event.group = event.group and self._groups.current(event.group)
                numbers = event_table.insert(connection, events, rows, bundle.id)
                if events and self._settings.embeddings_mb:
                    self._frame.insert(connection, numbers, embeddings, directions)
                self._groups.name(connection)
                for place, clip in saved.items():
                    clips.insert(connection, numbers[place], events[place], clip)
                for kind, event in alerts:
                    start = iso(event.start, event.recording.utc_offset_s)
                    row = (time.time(), kind, event.recording.source, event.id, start, event.group)
                    connection.execute("INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
                for item in items:
                    if isinstance(item, Note) and item.stored:
                        recordings.save(connection, item)

        patiently(commit, self._health)
        self._groups.saved()
        self._metrics.count(scored, bundle)
        for kind, event in alerts:
            self._metrics.alerts.labels(event.recording.source, kind).inc()
            _log.info("alert", kind=kind, source=event.recording.source, group=event.group, id=event.id)
        for tell in (*self.listeners, *(item.stored for item in items if isinstance(item, Note) and item.stored)):
            tell()


def _store_progress(connection: sqlite3.Connection, items: Sequence[Item]) -> dict[str, tuple[int, bool]]:
    """All but the closing notes, which must follow the events. Returns what `event_table.insert` needs."""
    last: dict[str, Slice] = {}
    firm: dict[str, int] = {}
    for item in items:
        if isinstance(item, Slice):
            last[item.recording.key] = item
            if item.firm:
                firm[item.recording.key] = item.windows[0].index + 1
        elif isinstance(item, Gap):
            connection.execute(
                "REPLACE INTO gaps VALUES (?, ?, ?, ?)", (item.source, item.start, item.end, item.reason)
            )
        elif not item.stored:
            recordings.save(connection, item)
    return {key: recordings.advance(connection, item, firm.get(key, 0)) for key, item in last.items()}


def patiently(write: Callable[[], Result], health: Health) -> Result:
    """Wait out a full disk."""
    while True:
        try:
            result = write()
        except (sqlite3.OperationalError, OSError) as error:
            if not may_pass(error):
                raise
            if not health.trouble:
                health.trouble = f"the store can't be written ({error}); free some space, and analysis will go on"
                _log.error("waiting for the disk", reason=health.trouble)
            health.progressed()
            if health.stopping.wait(_RETRY_S):
                raise BioprofError("stopped while the disk was full; what wasn't stored will be read again") from error
        else:
            if health.trouble:
                _log.info("the store can be written again")
            health.trouble = None
            return result
