"""The GPU runtime. The host only copies: resampling, front end and network run on the device."""

import copy
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import torch
from threadpoolctl import threadpool_limits

from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, WINDOW_SAMPLES, resampling
from bioprof_model.audio.profile import measure
from bioprof_model.audio.windows import Window, as_floats, fill
from bioprof_model.encoders.base import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.runtimes.base import MIN_FLOAT_COSINE, Encoded, Precision, Runtime, agreement, probe
from bioprof_model.support.arrays import Floats, Samples
from bioprof_model.support.machine import cores

Forward = Callable[[torch.Tensor], Sequence[torch.Tensor]]
_BATCH, _SMALL_BATCH = 64, 4
_HOST_THREADS = 4
"""For copying, and for the head. More would spin on the decoders' cores."""

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)  # we only read them


class Gpu:
    device = "cuda"

    def __init__(self) -> None:
        self._copies = torch.cuda.Stream()

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Host memory that can be uploaded without waiting."""
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def upload(self, buffer: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._copies):  # beside the batch before, which is still being computed
            uploaded = buffer.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded

    def capture(self, function: Forward, size: int) -> Forward:
        """`function`, for up to `size` windows, launched with a single call. Its results come to the host."""
        given = torch.zeros(size, WINDOW_SAMPLES, device="cuda")
        function(given)  # plans and constants are made outside the capture
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = function(given)

        def replay(audio: torch.Tensor) -> list[torch.Tensor]:
            given[: len(audio)] = audio  # rows are independent, so those left from an earlier batch do no harm
            graph.replay()
            return [output[: len(audio)].to("cpu", non_blocking=True) for output in outputs]

        return replay

    def mark(self) -> Callable[[], None]:
        """A function that waits for all that has been launched so far."""
        finished = torch.cuda.Event(blocking=True)
        finished.record()
        return finished.synchronize

    def release(self, captured: dict[int, Forward]) -> None:
        """Forget these, once they have finished, and give their memory back."""
        torch.cuda.synchronize()
        captured.clear()
        torch.cuda.empty_cache()


class CudaRuntime(Runtime):
    device = "cuda"

    def __init__(self, encoder: Encoder, precision: Precision, gpu: Gpu, batch_size: int = _BATCH) -> None:
        self.encoder, self.batch_size, self._gpu = encoder, batch_size, gpu
        self._pool = ThreadPoolExecutor(min(8, cores()), "encoder")
        threadpool_limits(min(_HOST_THREADS, cores()), "blas")
        torch.set_num_threads(min(_HOST_THREADS, cores()))
        self._graphs: dict[int, Forward] = {}
        try:
            self._network, self._dtype = self._choose(encoder.network().to(gpu.device), precision)
        except torch.OutOfMemoryError as error:
            raise _out_of_memory() from error
        self.precision = str(self._dtype).removeprefix("torch.")
        self.hear([Window(probe()[0], SAMPLE_RATE)] * self.batch_size)

    def start(self, windows: Sequence[Window]) -> Callable[[], Encoded]:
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
                self._gpu.release(self._graphs)
        return lambda: Encoded.join([wait() for wait in waits])

    def _choose(self, network: torch.nn.Module, precision: Precision) -> tuple[torch.nn.Module, torch.dtype]:
        """The first half precision that agrees with float32 on this card."""
        features = self.encoder.features(torch.from_numpy(probe()).to(self._gpu.device))

        def embed(candidate: torch.nn.Module, dtype: torch.dtype) -> Floats:
            parts = candidate(features.to(dtype)).float().cpu().numpy()
            return self.encoder.pool(parts.reshape(len(probe()), -1, parts.shape[1]))[:, 0]

        reference = embed(network, torch.float32)
        for dtype in (torch.float16, torch.bfloat16) if precision == "auto" else ():
            if agreement(embed(half := copy.deepcopy(network).to(dtype), dtype), reference) >= MIN_FLOAT_COSINE:
                return half, dtype
        return network, torch.float32

    def _forward(self, audio: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # or convolutions would keep only 10 bits
            parts = self._network(self.encoder.features(audio).to(self._dtype)).float()
        return parts.unflatten(0, (len(audio), -1)), *measure(audio)

    def _launch(self, windows: Sequence[Window]) -> Callable[[], Encoded]:
        size = min(self.batch_size, _SMALL_BATCH if len(windows) <= _SMALL_BATCH else _BATCH)
        if size not in self._graphs:
            self._graphs[size] = self._gpu.capture(self._forward, size)
        audio, measured_here = self._upload(windows)
        outputs = self._graphs[size](audio)
        finish = self._gpu.mark()

        def wait() -> Encoded:
            finish()
            parts, profiles, salience = (output.numpy().copy() for output in outputs)
            for row, stand_ins in enumerate(map(self.encoder.stand_ins, windows)):  # to give what a CPU does
                if stand_ins:
                    parts[row] = parts[row, stand_ins]
            encoded = Encoded.of(self.encoder, parts, profiles, salience)
            for row, (profiles, salience) in measured_here.items():
                encoded.profiles[row], encoded.salience[row] = profiles[0], salience[0]
            return encoded

        return wait

    def _upload(self, windows: Sequence[Window]) -> tuple[torch.Tensor, dict[int, tuple[Floats, Floats]]]:
        """The batch at 32 kHz on the device, and the measures of the windows that the host had to prepare."""
        odd = [row for row, window in enumerate(windows) if not _suits_device(window)]
        prepared = dict(
            zip(odd, self._pool.map(_prepare, (windows[row] for row in odd), repeat(self.encoder.loop_s)), strict=True)
        )
        kinds: dict[tuple[int | None, object], dict[int, Samples]] = defaultdict(dict)
        for row, window in enumerate(windows):
            rate, samples = (None, prepared[row][0]) if row in prepared else (window.rate, window.audio)
            kinds[rate, samples.dtype][row] = samples
        audio = torch.empty(len(windows), WINDOW_SAMPLES, device=self._gpu.device)
        for (rate, _), rows in kinds.items():
            raw = as_floats(self._send([torch.from_numpy(samples) for samples in rows.values()]))
            (places,) = self._send([torch.tensor(list(rows))])
            audio[places] = resampling.resample(raw - raw.mean(1, keepdim=True), rate) if rate else raw
        return audio, {row: own for row, (_, own) in prepared.items()}

    def _send(self, rows: list[torch.Tensor]) -> torch.Tensor:
        """One call copies them all, so the interpreter lock is given up only once."""
        buffer = self._gpu.buffer((len(rows), len(rows[0])), rows[0].dtype)
        return self._gpu.upload(torch.stack(rows, out=buffer))


def _suits_device(window: Window) -> bool:
    return len(window.audio) == WINDOW_S * window.rate and resampling.is_supported(window.rate)


def _prepare(window: Window, loop_s: float) -> tuple[Floats, tuple[Floats, Floats]]:
    """The window filled, at 32 kHz, and its measures before the filling."""
    heard = window.at_32_khz()
    return fill(heard, loop_s).astype("float32", copy=False), measure(heard[None])


def _out_of_memory() -> BioprofError:
    return BioprofError("the GPU has too little free memory for the encoder; free some, or set the device to cpu")
