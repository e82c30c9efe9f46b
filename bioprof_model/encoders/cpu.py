"""The CPU runtime: each core takes one window at a time through resampling, front end and network."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

from threadpoolctl import threadpool_limits

from bioprof_model.arrays import Floats
from bioprof_model.audio.profile import profile
from bioprof_model.audio.windows import Window, fill
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.cpu_plan import plan
from bioprof_model.encoders.network import Network
from bioprof_model.encoders.runtime import Doubt, Heard, Precision, Runtime

_STREAM_SHARES = (1, 0.6, 0.25)
"""Of the workers, for each stage in turn. Few windows reach the later ones."""


class CpuRuntime(Runtime):
    device = "cpu"

    def __init__(self, encoder: Encoder, precision: Precision, ranges: Floats | None, workers: int) -> None:
        stages = plan(encoder, precision, ranges)
        self.encoder, self.precision, self.batch_size = encoder, stages[0].name, 4 * workers
        self.errors = [stage.errors for stage in stages if stage.errors is not None]
        self._networks = [
            Network(stage.graph, stage.arithmetic, math.ceil(workers * _STREAM_SHARES[place]))
            for place, stage in enumerate(stages)
        ]
        threadpool_limits(1, "blas")  # the cores are shared out by window; spinning BLAS threads would only steal them
        self._pool = ThreadPoolExecutor(workers, "encoder")

    def prepare(self) -> None:
        list(self._pool.map(Network.compile, self._networks))

    def start(self, windows: Sequence[Window], doubts: Sequence[Doubt] = ()) -> Callable[[], Heard]:
        futures = [self._pool.submit(self._hear, window, doubts) for window in windows]
        return lambda: Heard.join([future.result() for future in futures])

    def _hear(self, window: Window, doubts: Sequence[Doubt]) -> Heard:
        audio = window.heard()
        features, profiles = self.encoder.features(fill(audio)[None]), profile(audio[None])
        for network, doubt in zip_longest(self._networks, doubts):
            heard = Heard(self.encoder.pool(network(features)[None]), profiles)
            if not (doubt and doubt(heard)):
                break
        return heard
