"""The GPU runtime. The host only copies: resampling, front end and network run on the device."""

import copy
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits

from bioprof_model.arrays import Floats
from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, WINDOW_SAMPLES, resampling
from bioprof_model.audio.profile import profile
from bioprof_model.audio.windows import Window, fill
from bioprof_model.encoders.agreement import MIN_FLOAT_COSINE, agreement, probe
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.runtime import Doubt, Heard, Precision, Runtime
from bioprof_model.errors import BioprofError
from bioprof_model.machine import cores

_BATCH, _SMALL_BATCH = 64, 4


class Graph:
    """A function of a batch of one size, captured so that it is launched with a single call."""

    def __init__(self, function: Callable[[torch.Tensor], tuple[torch.Tensor, ...]], size: int) -> None:
        self._input = torch.zeros(size, WINDOW_SAMPLES, device="cuda")
        function(self._input)  # plans and constants are made outside the capture
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = function(self._input)

    def __call__(self, audio: torch.Tensor) -> list[torch.Tensor]:
        """Rows are independent, so those left over from an earlier batch do no harm."""
        self._input[: len(audio)] = audio
        self._graph.replay()
        return [output[: len(audio)].to("cpu", non_blocking=True) for output in self._outputs]


class CudaRuntime(Runtime):
    device = "cuda"

    def __init__(self, encoder: Encoder, precision: Precision) -> None:
        self.encoder, self.batch_size = encoder, _BATCH
        self._pool, self._copies = ThreadPoolExecutor(min(8, cores()), "encoder"), torch.cuda.Stream()
        threadpool_limits(min(4, cores()), "blas")  # for the head; more would spin on the decoders' cores
        self._graphs: dict[int, Graph] = {}
        try:
            self._network, self._dtype = self._choose(encoder.network().cuda(), precision)
        except torch.OutOfMemoryError as error:
            raise _out_of_memory() from error
        self.precision = str(self._dtype).removeprefix("torch.")
        self.hear([Window(probe()[0], SAMPLE_RATE)] * self.batch_size)

    def start(self, windows: Sequence[Window], doubts: Sequence[Doubt] = ()) -> Callable[[], Heard]:
        waits, done = [], 0
        while done < len(windows):
            size = self.batch_size
            try:
                waits.append(self._launch(windows[done : done + size]))
                done += size
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise _out_of_memory() from error
                self.batch_size //= 2
                logging.getLogger(__name__).warning("the GPU is short of memory; batches are now %d", self.batch_size)
            if self.batch_size < size:  # only now has the traceback let go of the failed batch
                torch.cuda.synchronize()
                self._graphs.clear()
                torch.cuda.empty_cache()
        return lambda: Heard.join([wait() for wait in waits])

    def _choose(self, network: torch.nn.Module, precision: Precision) -> tuple[torch.nn.Module, torch.dtype]:
        """The first half precision that agrees with float32 on this card."""
        features = self.encoder.features(torch.from_numpy(probe()).cuda())

        def embed(candidate: torch.nn.Module, dtype: torch.dtype) -> Floats:
            parts = candidate(features.to(dtype)).float().cpu().numpy()
            return self.encoder.pool(parts.reshape(len(probe()), -1, parts.shape[1]))[:, 0]

        reference = embed(network, torch.float32)
        for dtype in (torch.float16, torch.bfloat16) if precision == "auto" else ():
            if agreement(embed(half := copy.deepcopy(network).to(dtype), dtype), reference) >= MIN_FLOAT_COSINE:
                return half, dtype
        return network, torch.float32

    def _forward(self, audio: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        parts = self._network(self.encoder.features(audio).to(self._dtype)).float()
        return parts.unflatten(0, (len(audio), -1)), profile(audio)

    def _launch(self, windows: Sequence[Window]) -> Callable[[], Heard]:
        size = min(self.batch_size, _SMALL_BATCH if len(windows) <= _SMALL_BATCH else _BATCH)
        if size not in self._graphs:
            self._graphs[size] = Graph(self._forward, size)
        audio, partial_profiles = self._upload(windows)
        parts, profiles = self._graphs[size](audio)
        finished = torch.cuda.Event(blocking=True)
        finished.record()

        def wait() -> Heard:
            finished.synchronize()
            heard = Heard(self.encoder.pool(parts.numpy().copy()), profiles.numpy().copy())
            for row, own in partial_profiles.items():
                heard.profiles[row] = own
            return heard

        return wait

    def _upload(self, windows: Sequence[Window]) -> tuple[torch.Tensor, dict[int, Floats]]:
        """The batch at 32 kHz on the device, and the profiles of the windows that had to be filled."""
        by_rate = defaultdict(list)
        for row, window in enumerate(windows):
            is_whole = len(window.audio) == WINDOW_S * window.rate
            by_rate[window.rate if is_whole and resampling.is_supported(window.rate) else 0].append(row)
        audio, profiles = torch.empty(len(windows), WINDOW_SAMPLES, device="cuda"), {}

        def stage(target: Floats, row: int, rate: int) -> None:
            if rate:
                target[:] = windows[row].audio
            else:
                heard = windows[row].heard()
                target[:], profiles[row] = fill(heard), profile(heard[None])[0]

        for rate, rows in by_rate.items():
            pinned = torch.empty(len(rows), WINDOW_S * (rate or SAMPLE_RATE), pin_memory=True)
            list(self._pool.map(stage, pinned.numpy(), rows, [rate] * len(rows)))
            with torch.cuda.stream(self._copies):  # beside the batch before, which is still being computed
                raw = pinned.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self._copies)
            raw.record_stream(torch.cuda.current_stream())
            places = torch.tensor(rows).pin_memory().to("cuda", non_blocking=True)
            audio[places] = resampling.resample(raw - raw.mean(1, keepdim=True), rate) if rate else raw
        return audio, profiles


def _out_of_memory() -> BioprofError:
    return BioprofError("the GPU has too little free memory for the encoder; free some, or set the device to cpu")
