"""Each recorder's usual sound. An embedding is mostly its site, so unknowns are grouped by what is left without it."""

import hashlib
import sqlite3

import numpy as np

from bioprof_daemon.records import Event, Recording
from bioprof_daemon.store import spaces
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.arrays import Floats, unit
from bioprof_model.decision import Unknown

_FIRST_WEIGHT, _MAX_WEIGHT = 16, 2000
"""In windows. A new recorder's first sounds hardly count as usual, and the mean follows the last hours."""
_SHARE = 0.9
"""Of the mean, to take away. The rest keeps a sound together where it is nearly all that a recorder hears."""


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
