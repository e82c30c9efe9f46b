"""More like this: a pass over every stored sketch, then exact cosines for the best of those."""

import json
import threading
from functools import cache, partial

import numpy as np

from bioprof_daemon.store.database import Database
from bioprof_daemon.store.frames import SKETCH_BYTES, Frame, unpack
from bioprof_model.errors import BioprofError

_SHORTLIST, _STEP = 600, 20_000


class Search:
    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._frame = cache(partial(Frame.load, db))
        self._places = np.zeros((0, 2), np.int64)  # event and space
        self._sketches = np.zeros((0, SKETCH_BYTES // 8), np.uint64)

    def refresh(self) -> None:
        """Take in the sketches stored since the last time, and let go of those that are gone."""
        newer = f"""SELECT event, space, sketch FROM embeddings INDEXED BY embeddings_sketch
                    WHERE event > ? ORDER BY event LIMIT {_STEP}"""
        with self._lock:
            gone = np.searchsorted(self._places[:, 0], self._db.value("SELECT min(event) FROM embeddings") or 0)
            places, sketches = [self._places[gone:]], [self._sketches[gone:]]
            while rows := self._db.execute(newer, int(places[-1][-1:, 0].sum())).fetchall():
                events, spaces, blobs = zip(*rows, strict=True)
                places.append(np.array([events, spaces]).T)
                sketches.append(np.frombuffer(b"".join(blobs), np.uint64).reshape(len(rows), -1))
            self._places, self._sketches = np.concatenate(places), np.concatenate(sketches)

    def like(self, event: int, count: int) -> dict[int, float]:
        """The most similar events and their cosines, best first. Half the places are for those that can be heard."""
        if not (own := self._db.execute("SELECT * FROM embeddings WHERE event = ?", event).fetchone()):
            raise BioprofError("this event's embedding is no longer stored; raise `embeddings_mb` to keep more")
        self.refresh()
        with self._lock:
            places, sketches = self._places, self._sketches
        differing = np.bitwise_count(sketches ^ np.frombuffer(own["sketch"], np.uint64))
        distances = np.where(places[:, 1] == own["space"], sum(differing.T[1:], differing.T[0].astype(np.int16)), 999)
        audible = np.isin(
            places[:, 0], [seq for (seq,) in self._db.execute("SELECT event FROM clips WHERE label IS NOT ''")]
        )
        frame, found = self._frame(own["space"]), dict[int, float]()
        direction = frame.directions(unpack([own["vector"]]))[0]
        for rows, quota in ((np.flatnonzero(audible), count // 2), (np.arange(len(places)), count)):
            if len(rows) > _SHORTLIST:
                rows = rows[np.argpartition(distances[rows], _SHORTLIST)[:_SHORTLIST]]
            vectors = self._db.execute(
                """SELECT event, vector FROM embeddings JOIN events ON seq = event
                   WHERE event IN (SELECT value FROM json_each(?)) AND space = ? AND event != ? AND shown""",
                json.dumps(places[rows, 0].tolist()),
                own["space"],
                event,
            ).fetchall()
            cosines = frame.directions(unpack([row[1] for row in vectors])) @ direction if vectors else np.zeros(0)
            for place in np.argsort(-cosines):
                if len(found) < quota:
                    found[vectors[place][0]] = float(cosines[place])
        return dict(sorted(found.items(), key=lambda entry: -entry[1]))
