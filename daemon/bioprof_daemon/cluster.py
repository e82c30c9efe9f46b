"""Scoring an archive on Ray. Workers decode and score; this process keeps the store, in the order of a single run."""

import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_daemon.health import Health
from bioprof_daemon.records import Item, Recording, Slice
from bioprof_daemon.settings import Settings
from bioprof_daemon.sources.cutting import cut_here
from bioprof_daemon.sources.reader import Reader
from bioprof_daemon.sources.visit import Visit
from bioprof_model.arrays import Floats
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.wav import Wav
from bioprof_model.audio.windows import Window
from bioprof_model.bundle import Bundle
from bioprof_model.encoders import Encoder
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.scorer import Scorer, Verdict

_TASK_WINDOWS = 450
_RETRIES = 10
_MAX_OPEN_FILES, _ITEMS_A_COMMIT = 256, 256
_scorers: dict[tuple[str, str], Scorer] = {}

_Scored = tuple[list[list[tuple[int, Verdict]]], str, bool]
"""Each time's (window number, verdict) by channel, then the file's flaw and whether it was repaired."""


@dataclass(frozen=True, kw_only=True)
class ScoredWindow(Window):
    """A window that a worker has scored. Its audio is read here only if it is to be saved as a clip."""

    verdict: Verdict
    path: Path
    recording: Recording

    def heard(self) -> Floats:
        with open_audio(self.path) as audio:
            windows = next(cut_here(self.path, audio, replace(self.recording, next_window=self.index)))
            return next(window for window in windows if window.channel == self.channel).heard()


def _scored_window(index: int, verdict: Verdict, origin: dict[str, Any]) -> Window:
    return ScoredWindow(
        index=index,
        offset_s=verdict.offset_s,
        duration_s=verdict.duration_s,
        channel=verdict.channel,
        verdict=verdict,
        **origin,
    )


def score_part(bundle: Bundle, options: dict[str, Any], path: Path, recording: Recording, count: int | None) -> _Scored:
    """On a worker: up to `count` windows from `recording.next_window`. The encoder stays loaded between tasks."""
    if not path.exists():
        raise BioprofError(f"a worker can't see {path}; mount the archive at the same path on every node")
    if (key := (bundle.id, repr(options))) not in _scorers:
        _scorers.clear()
        _scorers[key] = Scorer.load(bundle, **options)
    places: list[tuple[int, int]] = []

    def windows(audio: Audio) -> Iterator[Window]:
        for group in islice(cut_here(path, audio, recording), count):
            places.append((group[0].index, len(group)))
            yield from group

    with open_audio(path) as audio:
        verdicts = iter(list(_scorers[key].score(windows(audio))))
        return [[(index, next(verdicts)) for _ in range(size)] for index, size in places], audio.flaw, audio.repaired


class Cluster:
    def __init__(self, address: str, settings: Settings, bundle: Bundle, encoder: Encoder, health: Health) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError as error:
            raise BioprofError("--ray needs an extra; run `./setup.sh ray` in BioPROF's folder") from error
        try:
            ray.init(address, log_to_driver=False, logging_level="error", include_dashboard=False)
        except (ConnectionError, ValueError) as error:
            raise BioprofError(f"no Ray cluster answers at {address}; start one with `ray start --head`") from error
        resources = ray.cluster_resources()
        gpus = resources.get("GPU", 0) if encoder.runs_on_cuda and settings.device != "cpu" else 0
        if settings.device == "cuda" and not gpus:
            raise BioprofError("the cluster has no GPU that this encoder can use; leave the device at auto")
        self.device, self.slots = "cuda" if gpus else "cpu", max(1, int(gpus or resources.get("CPU", 1)))
        # Ray would otherwise end a GPU worker, and unload its encoder, after each task.
        self._task = ray.remote(num_cpus=1, num_gpus=int(bool(gpus)), max_retries=_RETRIES, max_calls=0)(score_part)
        self._options = {"encoder": settings.encoder, "device": self.device, "precision": settings.precision}
        self._ray, self._bundle, self._health = ray, ray.put(bundle), health

    def cut(self, path: Path, audio: Audio, recording: Recording) -> Iterator[list[Window]]:
        """Stands in for `cut_here`. A WAV can be entered anywhere, so a long one is shared among workers."""
        firsts = range(recording.next_window, math.ceil(audio.duration_s / recording.hop_s), _TASK_WINDOWS)
        parts = (
            [(first, _TASK_WINDOWS) for first in firsts] if isinstance(audio, Wav) else [(recording.next_window, None)]
        )
        tasks = deque(
            self._task.remote(self._bundle, self._options, path, replace(recording, next_window=first), count)
            for first, count in parts
        )
        while tasks:
            groups, flaw, repaired = self._result(tasks.popleft())
            audio.flaw, audio.repaired = audio.flaw or flaw, audio.repaired or repaired
            origin = {"audio": np.zeros(0, np.float32), "rate": audio.rate, "path": path, "recording": recording}
            for group in groups:
                yield [_scored_window(index, verdict, origin) for index, verdict in group]

    def read(self, reader: Reader, visits: deque[Visit]) -> Iterator[tuple[list[Item], list[Verdict]]]:
        """Empty `visits`, many at once, and yield batches to store in their order. `reader` must cut with `cut`."""
        ahead = min(_MAX_OPEN_FILES, 4 * self.slots)
        pool, begun = ThreadPoolExecutor(ahead), deque[Future[list[Item]]]()
        while (visits or begun) and not self._health.stopping.is_set():
            while visits and len(begun) < ahead:
                begun.append(pool.submit(list, reader.read(visits.popleft())))
            items = begun.popleft().result()
            for start in range(0, len(items), _ITEMS_A_COMMIT):
                batch = items[start : start + _ITEMS_A_COMMIT]
                windows = [window for item in batch if isinstance(item, Slice) for window in item.windows]
                yield batch, [window.verdict for window in windows if isinstance(window, ScoredWindow)]

    def close(self) -> None:
        self._ray.shutdown()

    def _result(self, task: Any) -> _Scored:
        while not self._ray.wait([task], timeout=0.5)[0]:
            if self._health.stopping.is_set():
                raise BioprofError("stopped; run it again to go on")
        try:
            return self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, AudioError | OSError | BioprofError):
                raise cause from None
            raise BioprofError(f"a Ray task failed ({cause or type(error).__name__}); run it again to go on") from error
