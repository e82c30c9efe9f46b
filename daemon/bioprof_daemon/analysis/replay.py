"""Deciding stored recordings again from what was heard in them, with no audio."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np

from bioprof_daemon.analysis.groups import Backgrounds, Groups
from bioprof_daemon.analysis.model_choice import expected_in, fingerprint, when_and_where
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import Event
from bioprof_daemon.store import attaching, events, heard, recordings
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.recordings import Stored
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.decision import Stretch, Unknown, context_after, decide
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected

_WINDOWS_A_BATCH = 512

_Earlier = dict[tuple[str, int, int], list[sqlite3.Row]]
"""The events before the replay, by recording, window and channel."""


def batches(stored: Sequence[Stored]) -> Iterator[list[Stored]]:
    """Short recordings share a transaction, and a call of `decide`."""
    batch, windows = list[Stored](), 0
    for own in stored:
        if batch and windows + own.recording.next_window > _WINDOWS_A_BATCH:
            yield batch
            batch, windows = [], 0
        batch.append(own)
        windows += own.recording.next_window
    yield from [batch] if batch else []


def replay_if_asked(
    db: Database, settings: Settings, model: Model, alone: Callable[[], AbstractContextManager[object]]
) -> Iterator[int]:
    """After `recordings.ask_for_replay`, decide again whatever this model would now decide otherwise.

    Each batch is stored within `alone`, and its number of recordings is yielded.
    """
    if not (asked := db.fact("replay_asked")):
        return
    space = EmbeddingSpace.find(db, model)

    def is_stale(own: Stored) -> bool:
        expected = model.expected(*when_and_where(own.recording, settings))
        would_lose_species = not expected and bool(own.recording.given_place or not model.bundle)
        return not would_lose_species and own.decided_with != fingerprint(model, expected)

    for batch in batches(list(filter(is_stale, recordings.analysed(db, [])))) if space else ():
        assert space is not None
        with alone():
            now = (own._replace(recording=recordings.with_key(db, own.recording.key) or own.recording) for own in batch)
            whole = [own for own in now if heard.is_complete(db, own.id, own.recording.next_window, space)]
            Replay(db, settings, model, space).run(whole)
        yield len(whole)
    with db.transaction():
        if db.fact("replay_asked") == asked:
            db.set_fact("replay_asked", None)


class Replay:
    def __init__(self, db: Database, settings: Settings, model: Model, space: EmbeddingSpace) -> None:
        self._db, self._settings, self._model, self._space = db, settings, model, space
        self._groups, self._backgrounds = Groups(db, space), Backgrounds(db, space)

    def run(self, batch: list[Stored]) -> None:
        """One transaction, so a recording has either its old results or its new ones."""
        ids = {own.recording.key: own.id for own in batch}
        with self._db.transaction() as connection:
            earlier = self._earlier(batch)
            for own in batch:
                events.retire(connection, own.id, self._model.id)
            parts = self._stretches(batch)
            while chunk := list(islice(parts, len(batch))):
                self._store(connection, self._decide(chunk), earlier, ids)
            for own in batch:
                attaching.attach(connection, own.id)
            decided = ((own.id, fingerprint(self._model, self._expected(own)), True) for own in batch)
            recordings.decided(connection, decided)
        self._groups.saved()

    def _expected(self, own: Stored) -> Expected | None:
        return expected_in(own.recording, self._model, self._settings)

    def _earlier(self, batch: list[Stored]) -> _Earlier:
        found: _Earlier = defaultdict(list)
        for own in batch:
            for row in events.current(self._db, own.id):
                found[own.recording.key, row["window"], row["channel"]].append(row)
        return found

    def _stretches(self, batch: list[Stored]) -> Iterator[tuple[Stored, Stretch]]:
        for own in batch:
            stretch, expected = None, self._expected(own)
            for part in heard.whole(self._db, own.recording.key, own.recording.next_window, self._space):
                stretch = Stretch(part, context_after(stretch) if stretch else None, expected)
                yield own, stretch

    def _decide(self, chunk: list[tuple[Stored, Stretch]]) -> list[Event]:
        places = [(own.recording, index) for own, part in chunk for index in part.heard.records["index"].tolist()]
        verdicts = zip(places, decide([stretch for _, stretch in chunk], self._model), strict=True)
        return [event for place, verdict in verdicts for event in Event.all_of(*place, verdict)]

    def _store(
        self, connection: sqlite3.Connection, found: list[Event], earlier: _Earlier, ids: dict[str, int]
    ) -> None:
        """An unknown that was one before keeps its group, so that the page's groups and their links stay."""
        if not found:
            return
        directions = self._space.directions(np.array([event.found.embedding for event in found]))
        for event, direction in zip(found, directions, strict=True):
            before = earlier.get((event.recording.key, event.window, event.channel), [])
            event.speech, event.fresh = any(row["speech"] for row in before), any(row["fresh"] for row in before)
            if isinstance(event.found, Unknown):
                suggestion = event.found.suggestion_scientific_name
                if same := [row for row in before if row["group_id"] and row["suggested"] == suggestion]:
                    event.group, event.likeness = same[0]["group_id"], same[0]["likeness"]
                else:
                    event.group, event.likeness = self._groups.add(self._backgrounds.standing_out(event, direction))
        self._groups.store_with(connection, found, directions, ids, self._model.id, replayed=True)
