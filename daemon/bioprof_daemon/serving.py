"""Serving a bundle, and changing it without a restart."""

import threading

import numpy as np
import structlog

from bioprof_daemon.bundles import base_folder, current_bundle, open_scorer
from bioprof_daemon.health import Health
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.patience import if_room
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.bundle import ARRAYS, MANIFEST, STARTER, Bundle
from bioprof_model.errors import BioprofError
from bioprof_model.scorer import Scorer

_POLL_S = 1
_log = structlog.get_logger()


def announce(bundle: Bundle, settings: Settings, db: Database, metrics: Metrics, device: str, precision: str) -> None:
    metrics.serving(bundle, device, precision)
    _log.info("serving", bundle=bundle.id, labels=", ".join(bundle.labels), device=device, precision=precision)
    if base_folder(settings) == STARTER and "taught_from" not in bundle.training:
        _log.info(
            "this is the starter bundle: it knows everyday noise, and reports birds and all else as unknown. "
            "Name sounds on the review page, or train your own with `bioprof-train --data DIR`"
        )
    facts = {"bundle": bundle.id, "labels": bundle.labels, "base": settings.bundle and str(settings.bundle)}
    facts["base_id"] = db.value("SELECT base FROM lessons WHERE active AND bundle = ?", bundle.id) or bundle.id
    with if_room():
        db.set_fact("serving", facts | {"encoder": settings.encoder, "device": f"{device} {precision}"})


class Serving:
    def __init__(self, settings: Settings, db: Database, metrics: Metrics, workers: int | None = None) -> None:
        self._settings, self._db, self._metrics, self._workers = settings, db, metrics, workers
        self.reload_asked = threading.Event()
        self._seen = self._state()
        self._serve(open_scorer(current_bundle(settings, db), settings, workers))

    def watch(self, health: Health) -> None:
        while not health.stopping.is_set():
            asked = self.reload_asked.wait(_POLL_S)
            self.reload_asked.clear()
            if (state := self._state()) != self._seen or asked:
                self._seen = state
                self._reload()

    def _reload(self) -> None:
        """The old bundle goes on scoring until the new one has scored a window."""
        old = self.scorer
        try:
            bundle = current_bundle(self._settings, self._db)
            if bundle.id == old.bundle.id:
                return
            if base_folder(self._settings) == STARTER and self._base != STARTER:
                raise BioprofError(f"{self._base} has gone; put a bundle back, or restart to serve the starter")
            same_runtime = bundle.embedding_id == old.bundle.embedding_id and (
                old.runtime.device == "cuda" or np.array_equal(bundle.ranges, old.bundle.ranges)  # type: ignore[arg-type]
            )
            scorer = Scorer(bundle, old.runtime) if same_runtime else open_scorer(bundle, self._settings, self._workers)
            bundle.rule(bundle.memory.embeddings[:1])
            if not same_runtime:
                scorer.score_array(np.zeros(SAMPLE_RATE), SAMPLE_RATE)
        except Exception as error:  # whatever is wrong with it, the station must go on
            _log.error("new bundle refused; keeping the old one", bundle=old.bundle.id, reason=str(error))
            self._metrics.reloads.labels("refused").inc()
        else:
            self._serve(scorer)
            self._metrics.reloads.labels("loaded").inc()

    def _serve(self, scorer: Scorer) -> None:
        self.scorer, self._base = scorer, base_folder(self._settings)
        runtime = scorer.runtime
        announce(scorer.bundle, self._settings, self._db, self._metrics, runtime.device, runtime.precision)

    def _state(self) -> object:
        try:
            stats = [(base_folder(self._settings) / name).stat() for name in (MANIFEST, ARRAYS)]
        except OSError:
            stats = []
        lessons = self._db.value("SELECT group_concat(id) FROM lessons WHERE active")
        return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats], lessons
