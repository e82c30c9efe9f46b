"""From a batch's verdicts to one transaction: events, embeddings, groups, clips, alerts and progress together."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import structlog

from bioprof_daemon.enrich.alerts import Alerts
from bioprof_daemon.enrich.clips import Clips
from bioprof_daemon.enrich.groups import Groups
from bioprof_daemon.health import Health
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.records import Event, Item, Note, Slice
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import alerts, clips, events, progress, recordings
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.frames import Frame
from bioprof_daemon.store.patience import patiently
from bioprof_model.arrays import Floats
from bioprof_model.bundle import Bundle
from bioprof_model.encoders import Encoder
from bioprof_model.scorer import Verdict

_FLAT_DBFS = -90
_log = structlog.get_logger()


class _Batch(NamedTuple):
    events: list[Event]
    flat: list[Event]
    """The windows without a signal, background or not."""
    embeddings: Floats
    directions: Floats
    clips: dict[int, clips.Saved]
    """By their events' places."""
    alerts: list[tuple[str, Event]]


class Writer:
    def __init__(self, db: Database, settings: Settings, health: Health, metrics: Metrics) -> None:
        self._db, self._settings, self._health, self._metrics = db, settings, health, metrics
        self._clips, self._alerts = Clips(db, settings), Alerts(db, settings.alert_cooldown_s)
        self._embedding_id = ""
        self._frame: Frame
        self._groups: Groups
        self.listeners: list[Callable[[], None]] = []

    def write(self, items: Sequence[Item], verdicts: Sequence[Verdict], bundle: Bundle, encoder: Encoder) -> None:
        """`verdicts` has one for each window of the slices among `items`."""
        if bundle.embedding_id != self._embedding_id:
            self._frame = patiently(lambda: Frame.of(self._db, bundle), self._health)
            self._groups = Groups(self._db, self._frame, encoder.suggest)
            self._embedding_id = bundle.embedding_id
        places = [(item, window) for item in items if isinstance(item, Slice) for window in item.windows]
        scored = [Event(i.recording, w, verdict, i.fresh) for (i, w), verdict in zip(places, verdicts, strict=True)]
        batch = self._enrich(scored)
        patiently(lambda: self._commit(items, batch, bundle.id), self._health)
        self._groups.saved()
        self._metrics.count(scored, bundle)
        for kind, event in batch.alerts:
            self._metrics.alerts.labels(event.recording.source, kind).inc()
            _log.info("alert", kind=kind, source=event.recording.source, group=event.group, id=event.id)
        for tell in (*self.listeners, *(item.stored for item in items if isinstance(item, Note) and item.stored)):
            tell()

    def _enrich(self, scored: list[Event]) -> _Batch:
        sounds = [event for event in scored if event.verdict.kind != "background"]
        embeddings = np.array([event.verdict.embedding for event in sounds]).reshape(-1, len(self._frame.space.mean))
        directions, raised = self._frame.directions(embeddings), []
        for event, direction in zip(sounds, directions, strict=True):
            if event.verdict.kind == "unknown":
                event.group, event.likeness, size = self._groups.add(direction)
                if kind := self._alerts.consider(event, size, time.time()):
                    raised.append((kind, event))
        flat = [event for event in scored if event.verdict.level_db < _FLAT_DBFS]
        return _Batch(sounds, flat, embeddings, directions, self._clips.save(sounds), raised)

    def _commit(self, items: Sequence[Item], batch: _Batch, bundle_id: str) -> None:
        with self._db.transaction() as connection:
            rows, later = progress.save(connection, items)
            flat = ((rows[event.recording.key].id, event.window.index) for event in batch.flat)
            connection.executemany("INSERT OR IGNORE INTO flat_windows VALUES (?, ?)", flat)
            self._groups.save(connection)
            for event in batch.events:
                event.group = event.group and self._groups.current(event.group)
            numbers = events.insert(connection, batch.events, rows, bundle_id)
            if batch.events and self._settings.embeddings_mb:
                self._frame.insert(connection, numbers, batch.embeddings, batch.directions)
            self._groups.name(connection)
            for place, clip in batch.clips.items():
                clips.insert(connection, numbers[place], batch.events[place], clip)
            for kind, event in batch.alerts:
                alerts.insert(connection, kind, event)
            for note in later:
                recordings.save(connection, note)
