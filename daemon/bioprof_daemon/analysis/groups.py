"""Grouping unknown sounds as they arrive, by average linkage.

An embedding is mostly its site, so a sound is grouped by what is left without its recorder's usual background. The
mean cosine between two groups' members is the dot product of their mean directions, so a group needs only its mean and
size. Groups that grow alike merge, which makes the result depend little on the order of arrival.
"""

import hashlib
import sqlite3

import numpy as np

from bioprof_daemon.records import Event, Recording
from bioprof_daemon.store import events, groups, spaces
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.decision import Unknown
from bioprof_model.support.arrays import Floats, unit

_FIRST_WEIGHT, _MAX_WEIGHT = 16, 2000
"""In windows. A new recorder's first sounds hardly count as usual, and the mean follows the last hours."""
_SHARE = 0.9
"""Of the mean, to take away. The rest keeps a sound together where it is nearly all that a recorder hears."""
_LINKAGE, _STRAY_LINKAGE, _STRAY_SIZE = 0.36, 0.28, 2
"""The mean cosine at which two groups are one sound. Less will do for a stray window or two to join a larger group,
whose mean is surer, and which a mistake harms less."""
_WITHOUT_SCALING = 0.06
"""To add to both, where no bundle's examples have discounted what all sounds have in common."""
_MAX_OPEN, _RECENT = 400, 100
"""Past the first, the smallest group stops taking members, of those that aren't among the last ones heard."""


class Backgrounds:
    def __init__(self, db: Database, space: EmbeddingSpace) -> None:
        self._db, self._space = db, space
        self._means: dict[tuple[str, str], tuple[Floats, int]] = {}
        """Of the recorders that were met since the last save."""

    def standing_out(self, event: Event, direction: Floats) -> Floats:
        """What an unknown is grouped by. In a chorus that is still mostly the chorus, so BirdNET's suggestion is added,
        as a direction of its own. At a score of 0.5 it weighs as much as the sound."""
        assert isinstance(event.found, Unknown)
        own = unit(direction - _SHARE * self._of(event.recording, direction)[0])
        if species := event.found.suggestion_scientific_name:
            own = unit(own + _species_direction(species, len(own)) * 2 * (event.found.suggestion_score or 0))
        return own

    def add(self, recording: Recording, direction: Floats) -> None:
        """Once for each window."""
        mean, weight = self._of(recording, direction)
        weight = min(weight + 1, _MAX_WEIGHT)
        self._means[recording.source, recording.recorder] = mean + (direction - mean) / weight, weight

    def save(self, connection: sqlite3.Connection) -> None:
        for recorder, background in self._means.items():
            spaces.save_background(connection, self._space, *recorder, *background)

    def saved(self) -> None:
        self._means = {}

    def _of(self, recording: Recording, like: Floats) -> tuple[Floats, int]:
        if (recorder := (recording.source, recording.recorder)) not in self._means:
            stored = spaces.background(self._db, self._space, *recorder)
            self._means[recorder] = stored or (np.zeros_like(like), _FIRST_WEIGHT)
        return self._means[recorder]


def _species_direction(name: str, dimensions: int) -> Floats:
    """Fixed by the name, and all but unrelated to any other direction."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(name.encode()).digest(dimensions), np.uint8))[:dimensions]
    return unit(bits.astype(np.float32) - 0.5)


class Groups:
    def __init__(self, db: Database, space: EmbeddingSpace) -> None:
        assert space.layout
        self._space, rows = space, groups.taking_members(db, space.id)
        self._linkage, self._stray_linkage = (
            own + _WITHOUT_SCALING * (not space.scaling) for own in (_LINKAGE, _STRAY_LINKAGE)
        )
        self._ids, self._sizes = [row[0] for row in rows], [row[1] for row in rows]
        self._means = np.zeros((_MAX_OPEN, space.layout.dimensions), np.float32)
        for place, (*_, mean) in enumerate(rows):
            self._means[place] = mean
        self._turns = {group: turn for group, _, turn, _ in rows}
        self._turn = max(self._turns.values(), default=0)
        self._next_id = groups.next_id(db)
        self._changed: set[int] = set()
        self._ended: dict[int, int | None] = {}
        """Since the last save: the groups that closed, each with the one that it merged into."""

    def add(self, direction: Floats) -> tuple[int, float]:
        """Returns the sound's group, and its likeness to that."""
        place, likeness = self._match(direction, 1)
        if place is None:
            if len(self._ids) == _MAX_OPEN:
                by_turn = sorted(range(_MAX_OPEN), key=lambda place: (self._turns[self._ids[place]], self._ids[place]))
                self._end(min(by_turn[:-_RECENT], key=self._sizes.__getitem__), None)
            place, likeness = len(self._ids), self._linkage
            self._ids.append(self._next_id)
            self._sizes.append(1)
            self._means[place], self._next_id = direction, self._next_id + 1
        else:
            self._absorb(place, direction, 1)
            while (rival := self._match(self._means[place], self._sizes[place], but=place)[0]) is not None:
                kept, gone = sorted((place, rival), key=lambda place: (-self._sizes[place], self._ids[place]))
                self._absorb(kept, self._means[gone], self._sizes[gone])
                survivor = self._ids[kept]
                self._end(gone, survivor)
                place = self._ids.index(survivor)
        self._changed.add(self._ids[place])
        self._turns[self._ids[place]] = self._turn = self._turn + 1
        return self._ids[place], likeness

    def current(self, group: int) -> int:
        """What a group from `add` is now called."""
        while survivor := self._ended.get(group):
            group = survivor
        return group

    def _save(self, connection: sqlite3.Connection) -> None:
        for group in self._changed - self._ended.keys():
            place = self._ids.index(group)
            groups.save(connection, group, self._space.id, self._means[place], self._sizes[place], self._turns[group])
        for group, survivor in self._ended.items():
            groups.close(connection, group, self._space.id, survivor)
            if survivor:
                groups.move_members(connection, group, self.current(group))

    def store_with(
        self,
        connection: sqlite3.Connection,
        found: list[Event],
        directions: Floats,
        ids: dict[str, int],
        bundle: str,
        replayed: bool = False,
    ) -> None:
        """Store events in their groups as those are now called, with `directions`. Call `saved` after the commit."""
        self._save(connection)
        for event in found:
            event.group = event.group and self.current(event.group)
        spaces.insert_sketches(
            connection, self._space, events.insert(connection, found, ids, bundle, replayed), directions
        )

    def saved(self) -> None:
        self._changed, self._ended = set(), {}

    def _match(self, mean: Floats, size: int, but: int | None = None) -> tuple[int | None, float]:
        """The place of the group that one of this mean and size belongs with, if any, and their likeness."""
        # Not BLAS, whose rounding depends on a row's place, and so on whether the daemon has restarted.
        likenesses = np.einsum("ij,j->i", self._means[: len(self._ids)], mean)
        matches = [
            (likeness - self._needed(size, self._sizes[place]), place)
            for place in (likenesses >= self._stray_linkage).nonzero()[0].tolist()
            if place != but and (likeness := float(likenesses[place]))
        ]
        lead, place = max(matches, default=(-1, 0))
        return (place, float(likenesses[place])) if lead >= 0 else (None, 0)

    def _needed(self, size: int, other_size: int) -> float:
        return self._linkage if (size <= _STRAY_SIZE) == (other_size <= _STRAY_SIZE) else self._stray_linkage

    def _absorb(self, place: int, mean: Floats, size: int) -> None:
        self._sizes[place] += size
        self._means[place] += (mean - self._means[place]) * (size / self._sizes[place])

    def _end(self, place: int, survivor: int | None) -> None:
        self._ended[self._ids[place]] = survivor
        del self._turns[self._ids[place]]
        self._means[place] = self._means[len(self._ids) - 1]
        self._ids[place], self._sizes[place] = self._ids[-1], self._sizes[-1]
        del self._ids[-1], self._sizes[-1]
