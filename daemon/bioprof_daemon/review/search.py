"""More like this: a pass over every stored sketch, then exact cosines for the best of those."""

import threading

import numpy as np

from bioprof_daemon.store import clips, spaces
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.spaces import SKETCH_BYTES, EmbeddingSpace
from bioprof_model.errors import BioprofError

_SHORTLIST, _STEP = 600, 20_000


class Search:
    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._places = np.zeros((0, 2), np.int64)  # event and space
        self._sketches = np.zeros((0, SKETCH_BYTES // 8), np.uint64)

    def refresh(self) -> None:
        """Take in the sketches stored since the last time, and let go of those that are gone."""
        with self._lock:
            gone = np.searchsorted(self._places[:, 0], spaces.first_sketch(self._db))
            places, sketches = [self._places[gone:]], [self._sketches[gone:]]
            while rows := spaces.sketches_after(self._db, int(places[-1][-1:, 0].sum()), _STEP):
                events, numbers, blobs = zip(*rows, strict=True)
                places.append(np.array([events, numbers]).T)
                sketches.append(np.frombuffer(b"".join(blobs), np.uint64).reshape(len(rows), -1))
            self._places, self._sketches = np.concatenate(places), np.concatenate(sketches)

    def like(self, event: int, count: int) -> dict[int, float]:
        """The most similar events and their cosines, best first. Half the places are for those that can be heard."""
        own = spaces.sketch_of(self._db, event)
        space = EmbeddingSpace.load(self._db, own["space"]) if own else None
        if not own or not space or not (wanted := spaces.embeddings_of(self._db, space, [event])):
            raise BioprofError("this event's embedding is no longer stored; raise `embeddings_mb` to keep more")
        self.refresh()
        with self._lock:
            places, sketches = self._places, self._sketches
        differing = np.bitwise_count(sketches ^ np.frombuffer(own["sketch"], np.uint64))
        distances = np.where(places[:, 1] == own["space"], sum(differing.T[1:], differing.T[0].astype(np.int16)), 999)
        audible = np.isin(places[:, 0], clips.audible_events(self._db))
        direction, found = space.directions(wanted[event][None])[0], dict[int, float]()
        for rows, quota in ((np.flatnonzero(audible), count // 2), (np.arange(len(places)), count)):
            if len(rows) > _SHORTLIST:
                rows = rows[np.argpartition(distances[rows], _SHORTLIST)[:_SHORTLIST]]
            others = spaces.embeddings_of(self._db, space, [seq for seq in places[rows, 0].tolist() if seq != event])
            cosines = space.directions(np.array(list(others.values()))) @ direction if others else []
            for cosine, seq in sorted(zip(cosines, others, strict=True), reverse=True):
                if len(found) < quota:
                    found[seq] = float(cosine)
        return dict(sorted(found.items(), key=lambda entry: -entry[1]))
