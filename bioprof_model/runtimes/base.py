"""What every runtime offers, and how it checks a faster precision against float32."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bioprof_model.audio import synthetic
from bioprof_model.audio.windows import Window
from bioprof_model.encoders.base import Encoder
from bioprof_model.support.arrays import Floats, unit

Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Precision: TypeAlias = Literal["auto", "float32"]
MIN_COSINE = 0.99
"""The least `agreement` with float32 that a faster precision must keep."""
MIN_FLOAT_COSINE = 0.995
"""Stricter for 16-bit floats, because thresholds are calibrated on their embeddings."""


class Encoded(NamedTuple):
    """What the encoder makes of some windows, before it is rounded for storing."""

    embeddings: Floats
    """[windows, 1 + views, dimensions]: the whole window first."""
    logits: Floats
    """[windows, 2, views, species], from `Encoder.logits`."""
    profiles: Floats
    salience: Floats

    @classmethod
    def of(cls, encoder: Encoder, parts: Floats, profiles: Floats, salience: Floats) -> "Encoded":
        """`parts` is the network's output, as [windows, parts, values]."""
        return cls(encoder.pool(parts), encoder.logits(parts), profiles, salience)

    @classmethod
    def join(cls, batches: Sequence["Encoded"]) -> "Encoded":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


class Runtime(ABC):
    encoder: Encoder
    device: str
    precision: str
    batch_size: int

    def prepare(self) -> None:  # noqa: B027 (a runtime may have nothing to do)
        """Load now what would be loaded at first use, so that no live window waits for it."""

    @abstractmethod
    def start(self, windows: Sequence[Window]) -> Callable[[], Encoded]:
        """Begin on a batch, and return a function that waits for it."""

    def hear(self, windows: Sequence[Window]) -> Encoded:
        return self.start(windows)()


@cache
def probe() -> Floats:
    """The windows on which a precision is checked. They have no part in calibrating it."""
    return np.stack(synthetic.scenes(8, seed=1))


def agreement(embeddings: Floats, reference: Floats) -> float:
    """The lowest cosine between like rows, after removing the mean, which would flatter any result."""
    mean = reference.mean(0)
    return float(np.nan_to_num((unit(embeddings - mean) * unit(reference - mean)).sum(-1)).min())
