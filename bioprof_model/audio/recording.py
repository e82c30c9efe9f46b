"""What every open recording offers, and the limits that it must keep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from bioprof_model.audio import MAX_CHANNELS, MAX_DURATION_S, MAX_RATE, MIN_RATE
from bioprof_model.errors import AudioError
from bioprof_model.support.arrays import Floats, Samples

BLOCK_SAMPLES = 1 << 20


class Audio(ABC):
    """An open recording."""

    rate: int
    channels: int
    duration_s: float
    """Exact for WAV; the container's claim otherwise, and 0 if it makes none."""
    chunks: dict[bytes, bytes]
    """Metadata, under WAV's chunk names."""
    flaw: str
    """Why the file looks unfinished, or nothing. A compressed file shows this only once it has been read."""
    repaired = False
    """Whether samples that were not numbers have been read as silence."""

    while_skipping: Callable[[], None] | None = None
    """Called again and again on the way to `start`, which takes minutes deep in a long compressed file."""

    @abstractmethod
    def blocks(self, start: int = 0) -> Iterator[Samples]:
        """Yield [frames, channels] from frame `start` on: float32, but for 16-bit mono, which most recorders write.

        That stays as it is in the file, so that a GPU's host has a third of the bytes to move.
        """

    def _finite(self, block: Floats) -> Floats:
        if not (block.min() > -1e6 and block.max() < 1e6):
            self.repaired = True
            return np.where(np.abs(block) < 1e6, block, np.float32(0))
        return block


def check_limits(rate: int, channels: int, duration_s: float = 0) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"a sample rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz; resample it", "limit")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"{channels} channels is outside 1 to {MAX_CHANNELS}; split the channels", "limit")
    if duration_s > MAX_DURATION_S:
        raise AudioError(f"the recording is longer than {MAX_DURATION_S // 86400} days; split it", "limit")
