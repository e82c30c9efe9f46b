"""An encoder that takes no time, to measure what the host alone allows. It does the copying that a GPU needs."""

import numpy as np
from threadpoolctl import threadpool_limits

from bioprof_model import Scorer
from bioprof_model.encoders.runtime import Heard, Runtime

_BATCH = 64


class Instant(Runtime):
    """Answers with the bundle's own examples, known and unknown, in turn."""

    device, precision, batch_size = "cuda", "no encoder", _BATCH

    def __init__(self, bundle):
        self.encoder, self._examples, self._done = bundle.open_encoder(), bundle.memory, 0
        self._buffer = np.zeros(_BATCH * 8 * 192_000 * 4, np.uint8)
        threadpool_limits(1, "blas")

    def start(self, windows, doubts=()):
        samples = [window.audio.view(np.uint8) for window in windows]
        np.concatenate(samples, out=self._buffer[: sum(map(len, samples))])
        rows = (self._done + np.arange(len(windows))) * 7919 % len(self._examples)
        self._done += len(windows)
        heard = Heard(self._examples.embeddings[rows, None].repeat(3, 1), self._examples.profiles[rows])
        return lambda: heard


def install():
    Scorer.load = lambda bundle, **_: Scorer(bundle, Instant(bundle))
