"""An encoder that takes no time, to measure what the host alone allows. It does the copying that a GPU needs."""

import numpy as np
from threadpoolctl import threadpool_limits

from bioprof_model.audio.salience import STEPS
from bioprof_model.encoders.runtime import Encoded, Runtime
from bioprof_model.model import Model

_BATCH = 64


class Instant(Runtime):
    """Answers with the bundle's own examples, known and unknown, in turn."""

    device, precision, batch_size = "cuda", "no encoder", _BATCH

    def __init__(self, model):
        self.encoder, self._examples, self._done = model.encoder, model.bundle.memory, 0
        self._buffer = np.zeros(_BATCH * 8 * 192_000 * 4, np.uint8)
        threadpool_limits(1, "blas")

    def start(self, windows):
        samples = [window.audio.view(np.uint8) for window in windows]
        np.concatenate(samples, out=self._buffer[: sum(map(len, samples))])
        rows = (self._done + np.arange(len(windows))) * 7919 % len(self._examples)
        self._done += len(windows)
        examples, views = self._examples[rows], len(self.encoder.views_s)
        logits, salience = np.zeros((len(rows), 2, views, 0)), np.tile(3.0 * examples.calling[:, None], STEPS)
        encoded = Encoded(examples.embeddings[:, None].repeat(1 + views, 1), logits, examples.profiles, salience)
        return lambda: encoded


def install():
    Model.open_runtime = lambda model, *_: Instant(model)
