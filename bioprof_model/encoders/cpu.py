"""The CPU runtime: each core takes one window at a time through resampling, front end and network."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from bioprof_model.arrays import Floats
from bioprof_model.audio.profile import profile
from bioprof_model.audio.windows import Window, fill
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.cpu_plan import plan
from bioprof_model.encoders.network import Network
from bioprof_model.encoders.runtime import Doubt, Heard, Precision, Runtime
from bioprof_model.machine import cores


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
