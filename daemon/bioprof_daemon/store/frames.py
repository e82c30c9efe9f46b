"""The frame in which stored embeddings are compared, and their compact form."""

import sqlite3
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import safetensors.numpy

from bioprof_daemon.store.database import Database, insert_rows
from bioprof_model.arrays import Floats, unit
from bioprof_model.bundle import Bundle
from bioprof_model.openset.cues import Space, Spread

SKETCH_BYTES = 32


@dataclass(frozen=True)
class Frame:
    """Fixed by the first bundle with its embedding id, so that groups stay as they are when a bundle is taught."""

    id: int
    space: Space
    spread: Spread
    """Discounts the ways in which one sound varies between recordings."""

    @classmethod
    def of(cls, db: Database, bundle: Bundle) -> "Frame":
        find = "SELECT id FROM spaces WHERE embedding_id = ?"
        if db.value(find, bundle.embedding_id) is None:
            examples = bundle.memory[~bundle.memory.varied]
            space = Space.fit(examples.embeddings)
            spread = Spread.fit(space(examples.embeddings), examples.labels(bundle.labels))
            data = safetensors.numpy.save(asdict(space) | asdict(spread))
            db.execute("INSERT INTO spaces VALUES (NULL, ?, ?)", bundle.embedding_id, data)
        return cls.load(db, db.value(find, bundle.embedding_id))

    @classmethod
    def load(cls, db: Database, number: int) -> "Frame":
        arrays = safetensors.numpy.load(db.value("SELECT frame FROM spaces WHERE id = ?", number))
        return cls(number, Space(arrays.pop("mean"), arrays.pop("deviation")), Spread(**arrays))

    def directions(self, embeddings: Floats) -> Floats:
        return unit(self.spread.whiten(self.space(embeddings))).astype(np.float32)

    def insert(self, connection: sqlite3.Connection, events: range, embeddings: Floats, directions: Floats) -> None:
        sketches = np.packbits(directions @ self._planes > 0, axis=1)
        roots = np.copysign(np.sqrt(np.abs(embeddings)), embeddings)
        scales = (np.abs(roots).max(1, keepdims=True) / 127 + 1e-12).astype("<f4")
        vectors = np.hstack([scales.view(np.int8), np.round(roots / scales).astype(np.int8)])
        rows = zip(events, repeat(self.id), map(np.ndarray.tobytes, sketches), map(np.ndarray.tobytes, vectors))
        insert_rows(connection, "embeddings", rows)

    @cached_property
    def _planes(self) -> Floats:
        # NumPy promises that this generator's stream will never change, and stored sketches depend on it.
        return np.random.RandomState(0).standard_normal((len(self.space.mean), 8 * SKETCH_BYTES)).astype(np.float32)


def unpack(vectors: list[bytes]) -> Floats:
    """Stored `vector`s of one space, as embeddings."""
    data = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1)
    roots = data[:, 4:] * data[:, :4].copy().view("<f4")
    return roots * np.abs(roots)
