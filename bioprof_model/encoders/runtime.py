"""Running an encoder: what every device offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio.windows import Window
from bioprof_model.encoders.base import Encoder

Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Precision: TypeAlias = Literal["auto", "float32"]
Doubt: TypeAlias = Callable[[Floats, Floats], bool]
"""Given one window's embeddings and profile: is its verdict close enough for rounding to change it?"""


class Heard(NamedTuple):
    embeddings: Floats
    """[windows, 1 + views, dimensions]: the whole window first."""
    profiles: Floats

    @classmethod
    def join(cls, parts: Sequence["Heard"]) -> "Heard":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Runtime(ABC):
    encoder: Encoder
    device: str
    precision: str
    batch_size: int
    errors: Floats | None = None
    """Sample differences from float32 embeddings, where they are large enough for `doubt` to be asked."""

    @abstractmethod
    def start(self, windows: Sequence[Window], doubt: Doubt | None = None) -> Callable[[], Heard]:
        """Begin on a batch, and return a function that waits for it. Windows in `doubt` are heard again, precisely."""

    def hear(self, windows: Sequence[Window]) -> Heard:
        return self.start(windows)()
