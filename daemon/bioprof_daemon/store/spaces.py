"""The space in which one encoder's stored embeddings are compared, and what is kept for comparing them."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import repeat

import numpy as np
import safetensors.numpy

from bioprof_daemon.store.database import Database, insert_rows
from bioprof_model.examples import Examples
from bioprof_model.heard import HeardWindows, Layout
from bioprof_model.model import Model
from bioprof_model.openset.cues import Space, Spread
from bioprof_model.support.arrays import Floats, signed_root, unit

SKETCH_BYTES = 32
_ENOUGH_TO_SCALE = 5


@dataclass(frozen=True)
class EmbeddingSpace:
    """Fixed by the first model with its embedding id, so that groups stay as they are when a bundle is taught."""

    id: int
    scaling: tuple[Space, Spread] | None
    """From a bundle's examples. It discounts the ways in which one sound varies between recordings."""
    layout: Layout | None
    """None until something is heard in it."""
    views_s: list[list[float]]

    @classmethod
    def of(cls, db: Database, model: Model, layout: Layout) -> "EmbeddingSpace":
        """The model's own, made if need be."""
        if not cls.find(db, model):
            db.execute("INSERT INTO spaces (embedding_id, scaling) VALUES (?, ?)", model.encoder.id, _scaling(model))
        described = json.dumps({"sizes": layout, "views_s": model.encoder.views_s})
        db.execute(
            "UPDATE spaces SET layout = ? WHERE embedding_id = ? AND layout IS NULL", described, model.encoder.id
        )
        space = cls.find(db, model)
        assert space is not None
        return space

    @classmethod
    def find(cls, db: Database, model: Model) -> "EmbeddingSpace | None":
        number = db.value("SELECT id FROM spaces WHERE embedding_id = ?", model.encoder.id)
        return cls.load(db, number) if number else None

    @classmethod
    def load(cls, db: Database, number: int) -> "EmbeddingSpace":
        data, described = db.execute("SELECT scaling, layout FROM spaces WHERE id = ?", number).fetchone()
        arrays, layout = safetensors.numpy.load(data) if data else None, json.loads(described or "null")
        scaling = (Space(arrays.pop("mean"), arrays.pop("deviation")), Spread(**arrays)) if arrays else None
        return cls(number, scaling, layout and Layout(*layout["sizes"]), layout["views_s"] if layout else [])

    def directions(self, embeddings: Floats) -> Floats:
        if not self.scaling:
            roots = signed_root(embeddings)
            return unit(roots - roots.mean(1, keepdims=True)).astype(np.float32)
        space, spread = self.scaling
        return unit(spread.whiten(space(embeddings))).astype(np.float32)


def _scaling(model: Model) -> bytes | None:
    if not model.bundle:
        return None
    memory = model.bundle.memory[~model.bundle.memory.varied]
    if isinstance(memory, Examples):
        embeddings, labels = memory.embeddings, memory.labels(model.bundle.labels)
    else:
        embeddings, labels = (
            memory.heard.embeddings[:, 0],
            np.unique(memory.holds(memory.labels), axis=0, return_inverse=True)[1],
        )
    if len(embeddings) < _ENOUGH_TO_SCALE:
        return None
    space = Space.fit(embeddings)
    spread = Spread.fit(space(embeddings), labels)
    return safetensors.numpy.save(asdict(space) | asdict(spread))


def background(db: Database, space: EmbeddingSpace, source: str, recorder: str) -> tuple[Floats, int] | None:
    """A recorder's mean direction, and the weight that it has."""
    own = "SELECT mean, weight FROM backgrounds WHERE space = ? AND source = ? AND recorder = ?"
    row = db.execute(own, space.id, source, recorder).fetchone()
    return (np.frombuffer(row["mean"], "<f4").copy(), row["weight"]) if row else None


def save_background(
    connection: sqlite3.Connection, space: EmbeddingSpace, source: str, recorder: str, mean: Floats, weight: int
) -> None:
    values = space.id, source, recorder, mean.astype("<f4").tobytes(), weight
    connection.execute("REPLACE INTO backgrounds VALUES (?, ?, ?, ?, ?)", values)


def insert_sketches(connection: sqlite3.Connection, space: EmbeddingSpace, events: range, directions: Floats) -> None:
    sketches = np.packbits(directions @ _planes(directions.shape[1]) > 0, axis=1)
    insert_rows(connection, "sketches", zip(events, repeat(space.id), map(np.ndarray.tobytes, sketches)))


@cache
def _planes(dimensions: int) -> Floats:
    # NumPy promises that this generator's stream will never change, and stored sketches depend on it.
    return np.random.RandomState(0).standard_normal((dimensions, 8 * SKETCH_BYTES)).astype(np.float32)


def sketch_of(db: Database, event: int) -> sqlite3.Row | None:
    return db.execute("SELECT space, sketch FROM sketches WHERE event = ?", event).fetchone()


def first_sketch(db: Database) -> int:
    return db.value("SELECT min(event) FROM sketches") or 0


def sketches_after(db: Database, event: int, count: int) -> list[sqlite3.Row]:
    return db.execute("SELECT * FROM sketches WHERE event > ? ORDER BY event LIMIT ?", event, count).fetchall()


def embeddings_of(db: Database, space: EmbeddingSpace, events: Sequence[int]) -> dict[int, Floats]:
    """Of those that are current and still kept: the mean of the views that lie within each event."""
    rows = db.execute(
        """SELECT seq, offset_s, duration_s, vector, record FROM events e JOIN sketches s ON s.event = seq
           LEFT JOIN event_vectors v ON v.event = seq
           LEFT JOIN heard h ON (h.recording, h.window, h.channel) = (e.recording, e.window, e.channel)
                            AND h.space = s.space
           WHERE seq IN (SELECT value FROM json_each(?)) AND s.space = ? AND shown""",
        json.dumps(list(events)),
        space.id,
    ).fetchall()
    found = {row["seq"]: _format_1_embedding(row["vector"]) for row in rows if row["vector"]}
    if (rows := [row for row in rows if row["record"]]) and space.layout:
        heard = HeardWindows.from_bytes(space.layout, b"".join(row["record"] for row in rows))
        starts, ends = (heard.records["offset_s"] - heard.records["lead_s"])[:, None] + np.array(space.views_s).T[
            :, None
        ]
        for place, row in enumerate(rows):
            within = (starts[place] > row["offset_s"] - 0.1) & (ends[place] < row["offset_s"] + row["duration_s"] + 0.1)
            own = heard.embeddings[place]
            found[row["seq"]] = own[1:][within].mean(0) if within.any() else own[0]
    return found


def _format_1_embedding(vector: bytes) -> Floats:
    roots = np.frombuffer(vector[4:], np.int8) * np.frombuffer(vector[:4], "<f4")
    return roots * np.abs(roots)
