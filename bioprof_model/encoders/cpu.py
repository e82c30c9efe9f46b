"""The CPU runtime: each core takes one window at a time through resampling, front end and network."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bioprof_model.arrays import Floats
from bioprof_model.audio.profile import profile
from bioprof_model.audio.windows import Window, fill
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.cpu_plan import plan
from bioprof_model.encoders.openvino_runtime import compile_file
from bioprof_model.encoders.runtime import Doubt, Heard, Precision, Runtime, cores

# OpenVINO's bindings set up their NumPy tables during the first inference. A second thread that arrives meanwhile
# waits for that while holding the interpreter lock, and both hang.
_first_call, _first_call_made = threading.Lock(), threading.Event()


class Network:
    """A prepared graph, compiled at first use, with a request for each thread that calls it."""

    def __init__(self, graph: Path, precision: str) -> None:
        self._arguments = graph, precision, cores()
        self._compiled: Any = None
        self._lock, self._thread = threading.Lock(), threading.local()

    def compile(self) -> Any:
        with self._lock:
            if self._compiled is None:
                self._compiled, self._weights = compile_file(*self._arguments)
            return self._compiled

    def __call__(self, *inputs: Floats) -> Floats:
        """The graph's first output."""
        arrays = [np.ascontiguousarray(x) for x in inputs]
        if not hasattr(self._thread, "request"):
            self._thread.request = self.compile().create_infer_request()
        if not _first_call_made.is_set():
            with _first_call:
                output = self._thread.request.infer(arrays, share_inputs=True)[0]
                _first_call_made.set()
                return output
        return self._thread.request.infer(arrays, share_inputs=True)[0]


class CpuRuntime(Runtime):
    device = "cpu"

    def __init__(self, encoder: Encoder, precision: Precision, ranges: Floats | None) -> None:
        self.encoder, self.batch_size = encoder, 4 * cores()
        chosen = plan(encoder, precision, ranges)
        self.precision, self.errors = chosen.name, chosen.errors
        self._precise = Network(chosen.graph, chosen.arithmetic)
        self._fast = Network(chosen.int8_graph, chosen.arithmetic) if chosen.int8_graph else self._precise
        for network in (self._fast, self._precise):  # now, so that no live window waits for it
            network.compile()
        threadpool_limits(1, "blas")  # the cores are shared out by window; spinning BLAS threads would only steal them
        self._pool = ThreadPoolExecutor(cores(), "encoder")

    def start(self, windows: Sequence[Window], doubt: Doubt | None = None) -> Callable[[], Heard]:
        futures = [self._pool.submit(self._hear, window, doubt) for window in windows]
        return lambda: Heard.join([future.result() for future in futures])

    def _hear(self, window: Window, doubt: Doubt | None) -> Heard:
        audio = window.heard()
        features, profiles = self.encoder.features(fill(audio)[None]), profile(audio[None])
        embeddings = self.encoder.pool(self._fast(features)[None])
        if doubt and self._fast is not self._precise and doubt(embeddings, profiles):
            embeddings = self.encoder.pool(self._precise(features)[None])
        return Heard(embeddings, profiles)
