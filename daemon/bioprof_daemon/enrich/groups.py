"""Grouping unknown sounds as they arrive, by average linkage.

The mean cosine between two groups' members is the dot product of their mean directions, so a group needs only its
mean and size. Groups that grow alike merge, which makes the result depend little on the order of arrival.
"""

import sqlite3
from collections.abc import Callable

import numpy as np

from bioprof_daemon.store.clips import group_bucket
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.frames import Frame, unpack
from bioprof_model.arrays import Floats

_LINKAGE, _STRAY_LINKAGE, _STRAY_SIZE = 0.36, 0.28, 2
"""The mean cosine at which two groups are one sound. Less will do for a stray window or two to join a larger group,
whose mean is surer, and which a mistake harms less."""
_MAX_OPEN = 400
"""Past this, the oldest of the smallest groups stops taking members."""
_SUGGEST_FROM = 32


class Groups:
    def __init__(self, db: Database, frame: Frame, suggest: Callable[[Floats], str | None]) -> None:
        self._frame, self._suggest = frame, suggest
        rows = db.execute(
            "SELECT id, weight, mean FROM groups WHERE space = ? AND mean IS NOT NULL", frame.id
        ).fetchall()
        self._ids, self._sizes = [row["id"] for row in rows], [row["weight"] for row in rows]
        self._means = np.zeros((_MAX_OPEN, len(frame.space.mean)), np.float32)
        for place, row in enumerate(rows):
            self._means[place] = np.frombuffer(row["mean"], "<f4")
        self._next_id = db.value("SELECT coalesce(max(id), 0) + 1 FROM groups")
        self._changed: set[int] = set()
        self._ended: dict[int, int | None] = {}
        """Since the last save: the groups that closed, each with the one that it merged into."""
        self._named_at: dict[int, int] = {}

    def add(self, direction: Floats) -> tuple[int, float, int]:
        """Returns the window's group, its likeness to that, and the group's size."""
        place, likeness = self._match(direction, 1)
        if place is None:
            if len(self._ids) == _MAX_OPEN:
                self._end(min(range(_MAX_OPEN), key=lambda place: (self._sizes[place], self._ids[place])), None)
            place, likeness = len(self._ids), _LINKAGE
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
        return self._ids[place], likeness, self._sizes[place]

    def current(self, group: int) -> int:
        """What a group from `add` is now called."""
        while survivor := self._ended.get(group):
            group = survivor
        return group

    def save(self, connection: sqlite3.Connection) -> None:
        """Before the events that refer to these groups. Call `saved` once it is committed."""
        upsert = """INSERT INTO groups (id, space, mean, weight, merged_into) VALUES (?1, ?2, ?3, ?4, ?5)
                    ON CONFLICT DO UPDATE SET mean = ?3, weight = ?4, merged_into = ?5"""
        for group in self._changed - self._ended.keys():
            place = self._ids.index(group)
            mean = self._means[place].astype("<f4").tobytes()
            connection.execute(upsert, (group, self._frame.id, mean, self._sizes[place], None))
        for group, survivor in self._ended.items():
            connection.execute(upsert, (group, self._frame.id, None, 0, survivor))
        for group in (group for group, survivor in self._ended.items() if survivor):
            now = self.current(group)
            connection.execute("UPDATE events SET group_id = ? WHERE group_id = ?", (now, group))
            connection.execute("UPDATE clips SET bucket = ? WHERE bucket = ?", (group_bucket(now), group_bucket(group)))

    def name(self, connection: sqlite3.Connection) -> None:
        """After the events: suggest names again for the groups that have doubled."""
        members = f"""SELECT vector FROM events JOIN embeddings ON event = seq
                      WHERE group_id = ? ORDER BY start DESC LIMIT {_SUGGEST_FROM}"""
        for group in self._changed - self._ended.keys():
            if (size := self._sizes[self._ids.index(group)]) >= 2 * self._named_at.get(group, 0):
                self._named_at[group] = size
                if vectors := [vector for (vector,) in connection.execute(members, (group,))]:
                    connection.execute(
                        "UPDATE groups SET suggestion = ? WHERE id = ?", (self._suggest(unpack(vectors)), group)
                    )

    def saved(self) -> None:
        for group in self._ended:
            self._named_at.pop(group, None)
        self._changed, self._ended = set(), {}

    def _match(self, mean: Floats, size: int, but: int | None = None) -> tuple[int | None, float]:
        """The place of the group that one of this mean and size belongs with, if any, and their likeness."""
        # Not BLAS, whose rounding depends on a row's place, and so on whether the daemon has restarted.
        likenesses = np.einsum("ij,j->i", self._means[: len(self._ids)], mean)
        is_stray = size <= _STRAY_SIZE
        matches = [
            (likeness - (_STRAY_LINKAGE if is_stray != (self._sizes[place] <= _STRAY_SIZE) else _LINKAGE), place)
            for place in (likenesses >= _STRAY_LINKAGE).nonzero()[0].tolist()
            if place != but and (likeness := float(likenesses[place]))
        ]
        lead, place = max(matches, default=(-1, 0))
        return (place, float(likenesses[place])) if lead >= 0 else (None, 0)

    def _absorb(self, place: int, mean: Floats, size: int) -> None:
        self._sizes[place] += size
        self._means[place] += (mean - self._means[place]) * (size / self._sizes[place])

    def _end(self, place: int, survivor: int | None) -> None:
        self._ended[self._ids[place]] = survivor
        self._means[place] = self._means[len(self._ids) - 1]
        self._ids[place], self._sizes[place] = self._ids[-1], self._sizes[-1]
        del self._ids[-1], self._sizes[-1]
