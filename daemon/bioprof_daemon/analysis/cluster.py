"""Hearing an archive on Ray. Workers decode and encode; this process decides and stores, in a single run's order."""

import hashlib
import math
import os
import pickle
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Item, Recording, Slice
from bioprof_daemon.sources.reader import FileVisit, Reader, cut_here
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.wav import Wav
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.heard import HeardWindows
from bioprof_model.model import Model
from bioprof_model.runtimes.base import Runtime
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.scorer import hear
from bioprof_model.support.arrays import Floats

_TASK_WINDOWS = 450
_RETRIES = 10
_MAX_OPEN_FILES, _ITEMS_A_COMMIT = 256, 256
_runtimes: dict[str, Runtime] = {}

_Result = tuple[list[HeardWindows], str, bool]
"""What was heard, then the file's flaw and whether it was repaired."""


@dataclass(frozen=True)
class RemoteWindow:
    """A window that a worker has heard. Its audio is read here only if it is to be saved as a clip."""

    index: int
    offset_s: float
    duration_s: float
    channel: int
    record: HeardWindows
    path: Path
    recording: Recording

    @classmethod
    def of(cls, record: HeardWindows, path: Path, recording: Recording) -> "RemoteWindow":
        index, offset_s, duration_s, channel = record.records[["index", "offset_s", "duration_s", "channel"]].item()
        return cls(index, offset_s, duration_s, channel, record, path, recording)

    def at_32_khz(self) -> Floats:
        with open_audio(self.path) as audio:
            windows = next(cut_here(self.path, audio, self.recording._replace(next_window=self.index)))
            return next(window for window in windows if window.channel == self.channel).at_32_khz()


def hear_part(wanted: tuple[Any, ...], path: Path, recording: Recording, count: int | None) -> _Result:
    """On a worker: up to `count` windows from `recording.next_window`. The encoder stays loaded between tasks."""
    if not path.exists():
        raise BioprofError(f"a worker can't see {path}; mount the archive at the same path on every node")
    spec, embedding_id, *options = wanted
    if (key := hashlib.sha256(pickle.dumps(wanted)).hexdigest()) not in _runtimes:
        if (encoder := open_encoder(spec)).id != embedding_id:
            raise BioprofError(f"a worker has other weights at {spec}; put the same ones on every node")
        _runtimes.clear()
        _runtimes[key] = open_runtime(encoder, *options)
    with open_audio(path) as audio:
        windows = chain.from_iterable(islice(cut_here(path, audio, recording), count))
        return list(hear(_runtimes[key], windows)), audio.flaw, audio.repaired


class Cluster:
    def __init__(self, address: str, settings: Settings, model: Model, threads: Threads) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError as error:
            raise BioprofError("--ray needs an extra; run `./setup.sh ray` in BioPROF's folder") from error
        try:
            ray.init(address, log_to_driver=False, logging_level="error", include_dashboard=False)
        except (ConnectionError, ValueError) as error:
            raise BioprofError(
                f"no Ray cluster answers at {address}; start one with `ray start --head --disable-usage-stats`"
            ) from error
        resources = ray.cluster_resources()
        gpus = resources.get("GPU", 0) if model.encoder.runs_on_cuda and settings.device != "cpu" else 0
        if settings.device == "cuda" and not gpus:
            raise BioprofError("the cluster has no GPU that this encoder can use; leave the device at auto")
        self.device, self.slots = "cuda" if gpus else "cpu", max(1, int(gpus or resources.get("CPU", 1)))
        # Ray would otherwise end a GPU worker, and unload its encoder, after each task.
        self._task = ray.remote(num_cpus=1, num_gpus=int(bool(gpus)), max_retries=_RETRIES, max_calls=0)(hear_part)
        wanted = model.encoder.spec, model.encoder.id, self.device, *model.allowed(settings.precision)
        self._ray, self._encoder, self._threads = ray, ray.put(wanted), threads

    def cut(self, path: Path, audio: Audio, recording: Recording) -> Iterator[list[RemoteWindow]]:
        """Stands in for `cut_here`. A WAV can be entered anywhere, so a long one is shared among workers."""
        firsts = range(recording.next_window, math.ceil(audio.duration_s / recording.hop_s), _TASK_WINDOWS)
        parts = (
            [(first, _TASK_WINDOWS) for first in firsts] if isinstance(audio, Wav) else [(recording.next_window, None)]
        )
        tasks = deque(
            self._task.remote(self._encoder, path, recording._replace(next_window=first), count)
            for first, count in parts
        )
        while tasks:
            heard, flaw, repaired = self._result(tasks.popleft())
            audio.flaw, audio.repaired = audio.flaw or flaw, audio.repaired or repaired
            windows = (RemoteWindow.of(part[n : n + 1], path, recording) for part in heard for n in range(len(part)))
            yield from (list(channels) for _, channels in groupby(windows, lambda window: window.index))

    def read(self, reader: Reader, visits: deque[FileVisit]) -> Iterator[tuple[list[Item], HeardWindows | None]]:
        """Empty `visits`, many at once, and yield batches to store in their order. `reader` must cut with `cut`."""
        ahead = min(_MAX_OPEN_FILES, 4 * self.slots)
        pool, begun = ThreadPoolExecutor(ahead), deque[Future[list[Item]]]()
        while (visits or begun) and not self._threads.stopping.is_set():
            while visits and len(begun) < ahead:
                begun.append(pool.submit(list, reader.read(visits.popleft())))
            items = begun.popleft().result()
            for start in range(0, len(items), _ITEMS_A_COMMIT):
                batch = items[start : start + _ITEMS_A_COMMIT]
                parts = [window.record for item in batch if isinstance(item, Slice) for window in item.windows]
                yield batch, HeardWindows.join(parts) if parts else None

    def close(self) -> None:
        self._ray.shutdown()

    def _result(self, task: Any) -> _Result:
        while not self._ray.wait([task], timeout=0.5)[0]:
            if self._threads.stopping.is_set():
                raise BioprofError("stopped; run it again to go on")
        try:
            return self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, AudioError | OSError | BioprofError):
                raise cause from None
            raise BioprofError(f"a Ray task failed ({cause or type(error).__name__}); run it again to go on") from error
