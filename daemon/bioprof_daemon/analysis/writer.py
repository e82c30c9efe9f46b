"""From what was heard in a batch to one transaction: that, its events, groups, clips, alerts and progress together."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import structlog

from bioprof_daemon.analysis.alerts import Alerts, Firsts
from bioprof_daemon.analysis.clips import Clips
from bioprof_daemon.analysis.groups import Backgrounds, Groups
from bioprof_daemon.analysis.model_choice import expected_in, fingerprint
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import Sites
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Copy, Decided, Event, Item, PlacedWindow, Recording, RecordingState, Slice
from bioprof_daemon.sources.placing import placed, source_zones
from bioprof_daemon.store import alerts, attaching, clips, recordings
from bioprof_daemon.store import heard as heard_table
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import waiting_for_room
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.audio.profile import FLAT_DBFS
from bioprof_model.decision import Stretch, Unknown, context_after, decide
from bioprof_model.decision.species import CONTEXT_S
from bioprof_model.heard import HeardWindows
from bioprof_model.model import Model
from bioprof_model.support.arrays import Floats

_CONTEXTS_HELD = 64
_log = structlog.get_logger()


class _Batch(NamedTuple):
    heard: HeardWindows
    stretches: list[tuple[Recording, Stretch]]
    windows: list[Decided]
    events: list[Event]
    directions: Floats
    """Each event's."""
    clips: list[clips.Saved]
    alerts: list[tuple[str, Event]]


class Writer:
    def __init__(
        self, db: Database, settings: Settings, sites: Sites, threads: Threads, health: Health, metrics: Metrics
    ) -> None:
        self._db, self._settings, self._metrics = db, settings, metrics
        self._threads, self._health = threads, health
        self._clips, self._alerts = Clips(db, settings), Alerts(db, settings.alert_cooldown_s)
        self._firsts = Firsts(db, settings)
        self.sites = sites
        """Change it only while `paused`."""
        self._placed = lru_cache(1024)(self._place)
        self._embedding_id, self._lock = "", threading.Lock()
        self._space: EmbeddingSpace
        self._groups: Groups
        self._backgrounds: Backgrounds
        self._contexts: dict[str, HeardWindows] = {}
        """By key: the last windows of the recordings that were met last."""
        self.listeners: list[Callable[[], None]] = []
        """Each wakes an output's own thread."""
        self.receipts = SimpleQueue[int]()
        """The `receipt` of each item that has been stored."""

    def write(self, items: Sequence[Item], heard: HeardWindows | None, model: Model) -> None:
        """`heard` has a row for each window of the slices among `items`."""
        with self._lock:
            self._write(list(map(self._with_place, items)), heard, model)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While another thread changes events and groups. What it holds of those is read again afterwards."""
        with self._lock:
            self._embedding_id = ""
            yield
            self._placed.cache_clear()
        for wake in self.listeners:
            wake()

    def _with_place(self, item: Item) -> Item:
        if not isinstance(item, RecordingState | Slice):
            return item
        recording = self._placed(item.recording)
        return item if recording == item.recording else replace(item, recording=recording)

    def _place(self, recording: Recording) -> Recording:
        settings = self._settings
        given = settings.places.get(recording.source, settings.at)
        own = recording._replace(given_place=str(given)) if given and not recording.given_place else recording
        return placed(own, self.sites, source_zones(settings).get(recording.source))

    def _write(self, items: Sequence[Item], heard: HeardWindows | None, model: Model) -> None:
        batch = self._decide([item for item in items if isinstance(item, Slice)], heard, model) if heard else None
        waiting_for_room(lambda: self._commit(items, batch, model), self._threads, self._health)
        if batch:
            self._groups.saved()
            self._backgrounds.saved()
            self._alerts.saved()
            self._metrics.count(batch.windows, model)
            for kind, event in batch.alerts:
                self._metrics.alerts.labels(event.recording.source, kind).inc()
                _log.info("alert", kind=kind, source=event.recording.source, group=event.group, id=event.id)
        for wake in self.listeners:
            wake()
        for item in items:
            if isinstance(item, RecordingState | Copy) and item.receipt:
                self.receipts.put(item.receipt)

    def _decide(self, slices: list[Slice[PlacedWindow]], heard: HeardWindows, model: Model) -> _Batch:
        if model.encoder.id != self._embedding_id:
            self._space = waiting_for_room(
                lambda: EmbeddingSpace.of(self._db, model, heard.layout), self._threads, self._health
            )
            self._groups = Groups(self._db, self._space)
            self._backgrounds, self._contexts = Backgrounds(self._db, self._space), {}
            self._embedding_id = model.encoder.id
        stretches = self._stretches(slices, heard, model)
        verdicts, windows = iter(decide([stretch for _, stretch in stretches], model)), []
        for item in slices:
            for window, verdict in zip(item.windows, verdicts, strict=False):
                own = Event.all_of(item.recording, window.index, verdict, item.fresh)
                windows.append(Decided(item.recording, window, verdict, item.fresh, own))
        found = [event for window in windows for event in window.events]
        embeddings = np.array([event.found.embedding for event in found]).reshape(-1, heard.layout.dimensions)
        directions = self._space.directions(embeddings)
        raised = self._group(windows, self._space.directions(heard.embeddings[:, 0]), directions)
        raised += self._firsts.consider(found, model)
        return _Batch(heard, stretches, windows, found, directions, self._clips.save(windows), raised)

    def _stretches(
        self, slices: list[Slice[PlacedWindow]], heard: HeardWindows, model: Model
    ) -> list[tuple[Recording, Stretch]]:
        self._contexts = dict(list(self._contexts.items())[-_CONTEXTS_HELD:])  # all of these have been stored
        stretches, done = [], 0
        for key, run in groupby(slices, lambda item: item.recording.key):
            own = list(run)
            recording, first, count = own[0].recording, own[0].windows[0].index, sum(len(item.windows) for item in own)
            expected = expected_in(recording, model, self._settings)
            before = self._context(recording, first) if expected else None
            stretches.append((recording, stretch := Stretch(heard[done : done + count], before, expected)))
            if expected:
                self._contexts[key] = context_after(stretch)
            done += count
        return stretches

    def _context(self, recording: Recording, first: int) -> HeardWindows | None:
        """The windows before number `first`. After a restart they come from the store, and are the same."""
        held = self._contexts.pop(recording.key, None)
        if not first or (held and held.records["index"][-1] == first - 1):
            return held if first else None
        reach = math.ceil(CONTEXT_S / recording.hop_s) + 1
        return heard_table.between(self._db, recording.key, first - reach, first, self._space)

    def _group(self, windows: list[Decided], wholes: Floats, directions: Floats) -> list[tuple[str, Event]]:
        """Give each unknown its group. Returns the alerts that they raise."""
        raised, each = [], iter(directions)
        for window, whole in zip(windows, wholes, strict=True):
            for event, direction in zip(window.events, each, strict=False):
                if isinstance(event.found, Unknown):
                    event.group, event.likeness = self._groups.add(self._backgrounds.standing_out(event, direction))
                    if kind := self._alerts.consider(event, time.time()):
                        raised.append((kind, event))
            if window.verdict.level_db >= FLAT_DBFS:
                self._backgrounds.add(window.recording, whole)
        return raised

    def _commit(self, items: Sequence[Item], batch: _Batch | None, model: Model) -> None:
        with self._db.transaction() as connection:
            ids, later = recordings.save_progress(connection, items)
            states = [item for item in items if isinstance(item, RecordingState) and item.receipt]
            if batch:
                self._store(connection, batch, ids, model)
            for state in later:
                recordings.save(connection, state)
                if state.recording.replaces and state.recording.outcome == "done":
                    recordings.take_over(connection, state.recording, model.id)
            for copy in (item for item in items if isinstance(item, Copy)):
                recordings.save_copy(connection, copy)
            attaching.attach_where_labelled(connection, [state.recording.key for state in states])

    def _store(self, connection: sqlite3.Connection, batch: _Batch, ids: dict[str, int], model: Model) -> None:
        heard_table.insert(connection, [ids[own.recording.key] for own in batch.windows], batch.heard, self._space)
        recordings.mark_flat(connection, _flat(batch.windows, ids))
        decided = (
            (ids[recording.key], fingerprint(model, stretch.expected), not stretch.heard.records["index"][0])
            for recording, stretch in batch.stretches
        )
        recordings.decided(connection, decided)
        self._backgrounds.save(connection)
        self._groups.store_with(connection, batch.events, batch.directions, ids, model.id)
        clips.insert(connection, batch.clips, ids)
        for kind, event in batch.alerts:
            alerts.insert(connection, kind, event)


def _flat(windows: list[Decided], ids: dict[str, int]) -> Iterator[tuple[int, int, int]]:
    """(recording, window, channel) of those without a signal, with channel 0 where that is so of all."""
    for (key, index), group in groupby(windows, lambda own: (own.recording.key, own.window.index)):
        is_flat = {own.window.channel: own.verdict.level_db < FLAT_DBFS for own in group}
        channels = [0] if all(is_flat.values()) else filter(is_flat.get, is_flat)
        yield from ((ids[key], index, channel) for channel in channels)
