"""Serving a model, and changing its bundle without a restart."""

import threading
from contextlib import suppress

import numpy as np
import structlog

from bioprof_daemon.analysis.model_choice import base_folder, current_model, remembered
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.store import lessons
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.bundle import ARRAYS, MANIFEST, STARTER
from bioprof_model.decision import Stretch, decide
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.heard import HeardWindows
from bioprof_model.model import Model
from bioprof_model.scorer import Scorer
from bioprof_model.support.machine import GPU_PROBLEMS, why_no_gpu

_POLL_S = 1
_log = structlog.get_logger()


def announce(model: Model, settings: Settings, db: Database, metrics: Metrics, device: str, precision: str) -> None:
    """In the log, the metrics and the store."""
    trained = list(model.bundle.labels if model.bundle else ())
    at_sites: dict[str, str | None] = {}
    with suppress(UsageError):  # a file that was spoilt since the start is reported elsewhere
        for place in set(current_sites(settings).places):
            at_sites |= model.species_at(place)
    by_source = {source.name: model.species_at(source.at or settings.at) | at_sites for source in settings.sources}
    species = {label: name for own in by_source.values() for label, name in own.items()}
    metrics.serving(model, {source: [*trained, *labels] for source, labels in by_source.items()}, device, precision)
    if model.encoder.terms:
        _log.info(model.encoder.terms)
    named = {"species": len(species), "language": model.names.language} if model.ranges and model.names else {}
    _log.info("serving", bundle=model.id, labels=", ".join(trained), **named, device=device, precision=precision)
    metrics.gpu_unused.clear()
    if (device, settings.device, model.encoder.runs_on_cuda) == ("cpu", "auto", True) and (reason := why_no_gpu()):
        _log.warning("the GPU can't be used, so the CPU is", reason=GPU_PROBLEMS[reason])
        metrics.gpu_unused.labels(reason).set(1)
    if base_folder(settings) == STARTER:
        _log.info(
            "this is the starter bundle: it knows everyday noise, and reports birds as unknown. For species names, add "
            "--at LAT,LON. You can also name sounds on the review page, or train with `bioprof-train --data DIR`"
        )
    facts = {
        "bundle": model.id,
        "labels": [*trained, *species],
        "scientific_names": species
        | dict(zip(trained, model.bundle.scientific_names if model.bundle else (), strict=False)),
        "trained": trained,
        "encoder_title": model.encoder.title,
        "view_s": model.encoder.views_s[0][1],
        "by_range": bool(model.ranges and not model.expected(None, None)),
        "names_species": bool(model.ranges),
        "base_id": lessons.base_of(db, model.id),
    }
    with if_room():
        db.set_fact("serving", facts | remembered(settings, model) | {"device": f"{device} {precision}"})


class Serving:
    def __init__(self, settings: Settings, db: Database, metrics: Metrics, workers: int | None = None) -> None:
        self._settings, self._db, self._metrics, self._workers = settings, db, metrics, workers
        self.reload_asked = threading.Event()
        self._seen = self._state()
        self._serve(self._open(current_model(settings, db)))

    def watch(self, threads: Threads) -> None:
        while not threads.stopping.is_set():
            asked = self.reload_asked.wait(_POLL_S)
            self.reload_asked.clear()
            if (state := self._state()) != self._seen or asked:
                self._reload()
                self._seen = state

    def is_current(self) -> bool:
        """Whether it has seen to the latest change of bundle, lessons or thresholds."""
        return self._state() == self._seen

    def _open(self, model: Model) -> Scorer:
        return Scorer(model, model.open_runtime(self._settings.device, self._settings.precision, self._workers))

    def _reload(self) -> None:
        """The old model goes on scoring until the new one has scored a window."""
        old = self.scorer
        try:
            model = current_model(self._settings, self._db)
            if (model.id, model.thresholds) == (old.model.id, old.model.thresholds):
                return
            if (base := base_folder(self._settings)) in (STARTER, None) and base != self._base:
                raise BioprofError(f"{self._base} has gone; put a bundle back, or restart to do without")
            (precision, ranges), (old_precision, old_ranges) = (own.allowed("auto") for own in (model, old.model))
            same_runtime = (model.encoder.id, precision) == (old.model.encoder.id, old_precision) and (
                old.runtime.device == "cuda" or np.array_equal(ranges, old_ranges)  # type: ignore[arg-type]
            )
            scorer = Scorer(model, old.runtime) if same_runtime else self._open(model)
            # Once the old runtime is in the pipeline's hands, only a new one may be tried from here.
            if not same_runtime:
                scorer.score_array(np.zeros(SAMPLE_RATE), SAMPLE_RATE)
            elif model.bundle:
                decide([Stretch(HeardWindows.silent(model.encoder, model.bundle.dimensions))], model)
        except Exception as error:  # whatever is wrong with it, the station must go on
            _log.error("new bundle refused; keeping the old one", bundle=old.model.id, reason=str(error))
            self._metrics.reloads.labels("refused").inc()
        else:
            self._serve(scorer)
            self._metrics.reloads.labels("loaded").inc()

    def _serve(self, scorer: Scorer) -> None:
        self.scorer, self._base, runtime = scorer, base_folder(self._settings), scorer.runtime
        announce(scorer.model, self._settings, self._db, self._metrics, runtime.device, runtime.precision)

    def _state(self) -> object:
        try:
            folder = base_folder(self._settings)
            stats = [(folder / name).stat() for name in (MANIFEST, ARRAYS)] if folder else []
        except OSError:
            stats = []
        return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats], lessons.state(self._db)
