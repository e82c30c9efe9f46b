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


class Heard(NamedTuple):
    embeddings: Floats
    """[windows, 1 + views, dimensions]: the whole window first."""
    profiles: Floats

    @classmethod
    def join(cls, parts: Sequence["Heard"]) -> "Heard":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


Doubt: TypeAlias = Callable[[Heard], bool]
"""Given one window: is its verdict so close that rounding may have decided it?"""


class Runtime(ABC):
    encoder: Encoder
    device: str
    precision: str
    batch_size: int
    errors: Sequence[Floats] = ()
    """For each precision that has a finer one behind it, fastest first: sample differences from float32 embeddings."""

    def prepare(self) -> None:  # noqa: B027 (a runtime may have nothing to do)
        """Load now what would be loaded at first use, so that no live window waits for it."""

    @abstractmethod
    def start(self, windows: Sequence[Window], doubts: Sequence[Doubt] = ()) -> Callable[[], Heard]:
        """Begin on a batch, and return a function that waits for it.

        `doubts` has one for each of `errors`, or none. A window in doubt is heard again at the next precision.
        """

    def hear(self, windows: Sequence[Window]) -> Heard:
        return self.start(windows)()
