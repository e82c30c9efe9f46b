"""Making, compiling and calling OpenVINO graphs, without OpenVINO's telemetry. All else imports OpenVINO from here."""

import mmap
import sys
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bioprof_model.support.arrays import Floats

# Importing OpenVINO's converter tool reports to Google Analytics. With these entries its import fails, which OpenVINO
# allows for; we use the front ends underneath it.
for _module in ("openvino_telemetry", "openvino.tools.ovc"):
    sys.modules.setdefault(_module, None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402 (must follow the lines above)
import openvino.opset13 as ops  # noqa: E402

if TYPE_CHECKING:
    import torch

__all__ = ["compile_file", "compile_graph", "core", "from_torch", "ops", "ov"]

core = ov.Core()


def from_torch(network: "torch.nn.Module", example: Floats) -> Any:
    import torch
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
    from openvino.passes import ConstantFolding, Manager

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = torch.jit.trace(network, torch.tensor(example), check_trace=False)
        decoder = TorchScriptPythonDecoder(traced, example_input=[torch.tensor(example)], shared_memory=False)
        frontend = FrontEndManager().load_by_framework("pytorch")
        graph = frontend.convert(frontend.load(decoder))
    graph.get_parameters()[0].set_element_type(ov.Type.f32)
    graph.reshape(list(example.shape))
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(graph)
    return graph


def compile_file(file: Path, arithmetic: str, streams: int) -> tuple[Any, object]:
    """The compiled graph, and an object to keep for as long as it is used.

    Compiling copies the weights into the CPU's own layout. Mapping them ourselves lets us give the originals back.
    """
    if file.suffix != ".xml":
        return compile_graph(file, arithmetic, streams), None
    with file.with_suffix(".bin").open("rb") as weights:
        mapped = mmap.mmap(weights.fileno(), 0, access=mmap.ACCESS_COPY)
    tensor = ov.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
    compiled = compile_graph(core.read_model(file.read_text(), tensor), arithmetic, streams)
    mapped.madvise(mmap.MADV_DONTNEED)
    return compiled, tensor


def compile_graph(graph: Any, arithmetic: str, streams: int, threads: int | None = None) -> Any:
    """By default each stream has one thread: windows side by side beat threads within a window."""
    properties = {
        "INFERENCE_PRECISION_HINT": arithmetic,
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads or streams,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    return core.compile_model(graph, "CPU", properties)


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
