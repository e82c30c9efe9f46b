"""An encoder that takes no time, to measure what the host alone allows. It does the copying that a GPU needs."""

import numpy as np
from threadpoolctl import threadpool_limits

from bioprof_model.model import Model
from bioprof_model.runtimes.base import Encoded, Runtime
from bioprof_model.support.machine import reuse_freed_memory
from bioprof_model.training.teach import memory_of

_BATCH = 64


class Instant(Runtime):
    """Answers with the bundle's own examples, known and unknown, in turn."""

    device, precision, batch_size = "cuda", "no encoder", _BATCH

    def __init__(self, model):
        self.encoder, self._examples, self._done = model.encoder, memory_of(model.bundle, model.encoder).heard, 0
        self._buffer = np.zeros(_BATCH * 8 * 192_000 * 4, np.uint8)
        threadpool_limits(1, "blas")
        reuse_freed_memory()

    def start(self, windows):
        samples = [window.audio.view(np.uint8) for window in windows]
        np.concatenate(samples, out=self._buffer[: sum(map(len, samples))])
        rows = (self._done + np.arange(len(windows))) * 7919 % len(self._examples)
        self._done += len(windows)
        records, logits = self._examples.records[rows], np.zeros((len(rows), 2, len(self.encoder.views_s), 0))
        encoded = Encoded(self._examples.embeddings[rows], logits, records["profile"], records["salience"])
        return lambda: encoded


def install():
    Model.open_runtime = lambda model, *_: Instant(model)
