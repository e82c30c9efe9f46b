"""Prometheus metrics. Every label's values are bounded."""

import shutil
import threading
import time
from collections import Counter as Tally
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from itertools import product

import numpy as np
import prometheus_client as prometheus

from bioprof_daemon.config.settings import Folder, Settings
from bioprof_daemon.records import Decided
from bioprof_daemon.store import alerts
from bioprof_model.errors import AudioError
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import MIN_SCORE, Model
from bioprof_model.support.arrays import Floats, logit

_AGES = ("backlog", "fresh")
_MAX_DETECTION_SERIES = 2000
"""Past this many, further labels are counted together."""
_OTHER = "(other)"
_DRIFT_WINDOWS, _DRIFT_MIN_WINDOWS = 1000, 50


class Metrics:
    def __init__(self, settings: Settings) -> None:
        prometheus.disable_created_metrics()
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        counter = partial(prometheus.Counter, namespace="bioprof", registry=registry)
        gauge = partial(prometheus.Gauge, namespace="bioprof", registry=registry)
        histogram = partial(prometheus.Histogram, namespace="bioprof", registry=registry)

        self._windows = counter("windows", "Windows analysed.", ["source", "verdict", "age"])
        self._detections = counter("detections", "A class heard in a window.", ["source", "label", "age"])
        self._unknowns = counter("unknowns", "Sounds that no class explains, also beside one.", ["source", "age"])
        self.files = counter("files", "Files analysed to their end.", ["source"])
        self.failed_files = counter("failed_files", "Files that could not be analysed.", ["source", "reason"])
        self.dropped = counter("dropped_audio_seconds", "Live audio that was lost.", ["source", "reason"])
        self.alerts = counter("alerts", "Alerts raised about unknown sounds and species.", ["source", "kind"])
        self.reloads = counter("bundle_reloads", "Changes of bundle while running.", ["result"])
        self._knownness = histogram(
            "knownness_margin",
            "Knownness less the threshold, of windows that are not background.",
            ["source"],
            buckets=(-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16),
        )
        self._lag = histogram(
            "lag_seconds",
            "From the end of a fresh window until it is stored.",
            ["source"],
            buckets=(0.25, 0.5, 1, 2, 5, 15, 60, 300, 900, 3600),
        )
        self.inference = histogram(
            "inference_seconds",
            "From a batch's start until its verdicts.",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60),
        )
        self.backlog = gauge("backlog_files", "Files waiting or being read.", ["source"])
        self.source_state = gauge("source_state", "1 for the state that a source is in.", ["source", "state"])
        self._level = gauge("source_level_dbfs", "The level of a source's last window.", ["source"])
        self.last_audio = gauge("last_audio_timestamp_seconds", "When audio last came, or start-up.", ["source"])
        self._drift = gauge("drift_ratio", "0 if recent knownness is as in calibration; 1 if all below.", ["source"])
        self.pending = gauge("output_pending_messages", "Messages waiting in the store.", ["output"])
        self.species_today = gauge("species_today", "Species detected since midnight.")
        self.gpu_unused = gauge("gpu_unused", "1 if there is an NVIDIA GPU that can't be used.", ["reason"])
        self.healthy = gauge("healthy", "1 while work is moving.")
        self._bundle = gauge("bundle_info", "The bundle being served.", ["bundle", "encoder", "method", "version"])
        self._device = gauge("device_info", "What the encoder runs on.", ["device", "precision"])
        self._threshold = gauge("threshold", "The knownness at which a class is detected; of several, the median.")
        free = gauge("disk_free_bytes", "Free space where the state folder is.")
        free.set_function(lambda: shutil.disk_usage(settings.state_dir).free)

        self._sources = [source.name for source in settings.sources]
        self._series: set[tuple[str, str, str]] = set()
        self._series_lock = threading.Lock()
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_DRIFT_WINDOWS))
        self._start_at_zero(settings)

    def serving(self, model: Model, labels: dict[str, list[str]], device: str, precision: str) -> None:
        """`labels` are those that each source is expected to have, whose series start at zero if they are few."""
        bundle = model.bundle
        method = bundle.training["method"] if bundle else "untrained"
        self._bundle.clear()
        self._bundle.labels(model.id, model.encoder.kind, method, version("bioprof")).set(1)
        self._device.clear()
        self._device.labels(device, precision).set(1)
        self._threshold.set(float(np.median(model.class_thresholds)) if bundle else logit(model.min_score or MIN_SCORE))
        series = {(name, own, age) for name in labels for own in labels[name] if own != BACKGROUND for age in _AGES}
        with self._series_lock:
            kept = self._series & series
            if len(series) > _MAX_DETECTION_SERIES:  # then only those for fresh audio, which dashboards show
                series = kept | {key for key in series if key[2] == "fresh"}
            series = series if len(series) <= _MAX_DETECTION_SERIES else kept
            for key in series | self._series:
                (self._detections.labels if key in series else self._detections.remove)(*key)
            self._series = series
        self._recent.clear()
        for source in self._sources:
            self._drift.labels(source).set(0)

    def count(self, windows: Sequence[Decided], model: Model) -> None:
        now = time.time()
        for source in {window.recording.source for window in windows}:
            own = [window for window in windows if window.recording.source == source]
            for (kind, age), count in Tally((w.verdict.kind, _AGES[w.fresh]) for w in own).items():
                self._windows.labels(source, kind, age).inc(count)
            for key, count in Tally((d.label, _AGES[w.fresh]) for w in own for d in w.verdict.detections).items():
                self._count_detections((source, *key), count)
            for age, count in Tally(_AGES[w.fresh] for w in own for _ in w.verdict.unknowns).items():
                self._unknowns.labels(source, age).inc(count)
            margins, lags = self._knownness.labels(source), self._lag.labels(source)
            for recording, window, verdict, fresh, _ in own:
                if verdict.kind != "background":
                    margins.observe(verdict.knownness - verdict.threshold)
                if fresh:
                    lags.observe(max(0, now - recording.start - window.offset_s - window.duration_s))
            self._level.labels(source).set(own[-1].verdict.level_db)
            self.last_audio.labels(source).set(now)
            if model.bundle and not model.ranges:  # BirdNET's own scores have no calibration to drift from
                self._count_drift(source, [w.verdict.knownness for w in own if w.events], model.bundle.calibration)

    def _count_detections(self, key: tuple[str, str, str], count: int) -> None:
        with self._series_lock:
            if len(self._series) < _MAX_DETECTION_SERIES:
                self._series.add(key)
            self._detections.labels(*(key if key in self._series else (key[0], _OTHER, key[2]))).inc(count)

    def _count_drift(self, source: str, scores: list[float], calibration: Floats) -> None:
        recent = self._recent[source]
        recent.extend(np.interp(scores, calibration, np.linspace(0, 1, len(calibration))))
        if len(recent) >= _DRIFT_MIN_WINDOWS:  # calibration's own windows rank at a half, on average
            self._drift.labels(source).set(max(0, 1 - 2 * sum(recent) / len(recent)))

    def _start_at_zero(self, settings: Settings) -> None:
        """A series that first appears at 1 shows no increase."""
        for result in ("loaded", "refused"):
            self.reloads.labels(result)
        for source in settings.sources:
            is_folder = isinstance(source, Folder)
            self.last_audio.labels(source.name).set_to_current_time()
            for metric in (self._knownness, self._lag, self.backlog, *[self.files] * is_folder):
                metric.labels(source.name)
            for verdict, age in product(("known", "unknown", "background"), _AGES):
                self._windows.labels(source.name, verdict, age)
                self._unknowns.labels(source.name, age)
            for kind in alerts.KINDS:
                self.alerts.labels(source.name, kind)
            for reason in AudioError.KINDS if is_folder else ("gone", "overrun", "overload"):
                (self.failed_files if is_folder else self.dropped).labels(source.name, reason)
