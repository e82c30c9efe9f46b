"""Running an encoder: what every device offers, and how one is chosen."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bioprof_model.arrays import Floats, unit
from bioprof_model.audio import synthetic
from bioprof_model.audio.windows import Window
from bioprof_model.encoders.base import Encoder
from bioprof_model.errors import BioprofError

Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Precision: TypeAlias = Literal["auto", "float32"]
Doubt: TypeAlias = Callable[[Floats, Floats], bool]
"""Given one window's embeddings and profile: is its verdict close enough for rounding to change it?"""

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_COSINE = 0.99
"""The least `agreement` with float32 that a faster precision must keep."""
MIN_FLOAT_COSINE = 0.995
"""Stricter for 16-bit floats, because nothing gives their embeddings a second hearing."""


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


def overlapped(
    items: Iterable[Item], size: int, start: Callable[[list[Item]], Callable[[], Iterable[Result]]]
) -> Iterator[Result]:
    """Work through `items` in batches, reading each while the one before it is in the encoder."""
    source = iter(items)
    pending: Callable[[], Iterable[Result]] = list
    while batch := list(islice(source, size)):
        finished, pending = pending, start(batch)
        yield from finished()
    yield from pending()


def open_runtime(
    encoder: Encoder, device: Device = "auto", precision: Precision = "auto", ranges: Floats | None = None
) -> Runtime:
    """The fastest runtime that agrees with float32. With activation `ranges`, a CPU may use 8 bits."""
    if device != "cpu" and encoder.runs_on_cuda and has_cuda():
        from bioprof_model.encoders.cuda import CudaRuntime

        return CudaRuntime(encoder, precision)
    if device == "cuda":
        reason = "no CUDA device is usable (see `nvidia-smi`)" if encoder.runs_on_cuda else "BirdNET runs on the CPU"
        raise BioprofError(f"{reason}; leave the device at auto")
    from bioprof_model.encoders.cpu import CpuRuntime

    return CpuRuntime(encoder, precision, ranges)


def has_cuda() -> bool:
    """Without a driver there is no need to import PyTorch, which takes seconds and half a gigabyte."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def cores() -> int:
    """The cores that this process may use, or as many as OMP_NUM_THREADS allows."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit)) if limit.isdigit() and int(limit) else usable


@cache
def probe() -> Floats:
    """The windows on which a precision is checked. They have no part in calibrating it."""
    return np.stack(synthetic.scenes(8, seed=1))


def agreement(embeddings: Floats, reference: Floats) -> float:
    """The lowest cosine between like rows, after removing the mean, which would flatter any result."""
    mean = reference.mean(0)
    return float(np.nan_to_num((unit(embeddings - mean) * unit(reference - mean)).sum(-1)).min())
