"""Calling a prepared OpenVINO graph from several threads."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.encoders.openvino_runtime import compile_file

# OpenVINO's bindings set up their NumPy tables during the first inference. A second thread that arrives meanwhile
# waits for that while holding the interpreter lock, and both hang.
_first_call, _first_call_made = threading.Lock(), threading.Event()


class Network:
    """A prepared graph, compiled at first use, with a request for each thread that calls it."""

    def __init__(self, graph: Path, precision: str, streams: int) -> None:
        """`streams` calls can run at once. Each takes memory of its own: 35 MB, for Bird-MAE."""
        self._arguments = graph, precision, streams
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
