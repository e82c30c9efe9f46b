"""The CPU runtime: each core takes one window at a time through resampling, front end and network."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from bioprof_model.audio.profile import measure
from bioprof_model.audio.windows import Window, fill
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.graphs import Network
from bioprof_model.runtimes.base import Encoded, Precision, Runtime
from bioprof_model.runtimes.cpu_plan import plan
from bioprof_model.support.arrays import Floats
from bioprof_model.support.machine import all_cores


class CpuRuntime(Runtime):
    device = "cpu"

    def __init__(self, encoder: Encoder, precision: Precision, ranges: Floats | None, workers: int) -> None:
        chosen = plan(encoder, precision, ranges)
        self.encoder, self.precision, self.batch_size = encoder, chosen.precision, 4 * workers
        self._network = Network(chosen.graph, chosen.arithmetic, workers)
        threadpool_limits(1, "blas")  # the cores are shared out by window; spinning BLAS threads would only steal them
        # A thread leaves its core idle while it hands over to OpenVINO. If all cores are ours, spare threads fill that.
        self._pool = ThreadPoolExecutor(workers + (workers + 2) // 4 * (workers == all_cores()), "encoder")

    def prepare(self) -> None:
        self._network.compile()

    def start(self, windows: Sequence[Window]) -> Callable[[], Encoded]:
        futures = [self._pool.submit(self._hear, window) for window in windows]
        return lambda: Encoded.join([future.result() for future in futures])

    def _hear(self, window: Window) -> Encoded:
        audio = window.at_32_khz()
        parts = self.encoder.run(self._network, fill(audio, self.encoder.loop_s), self.encoder.stand_ins(window))
        return Encoded.of(self.encoder, parts[None], *measure(audio[None]))
