"""Short-time spectra and mel filters, for NumPy arrays and PyTorch tensors alike."""

import numpy as np

from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.support.arrays import Floats, Tensor, namespace

FRAME = SAMPLE_RATE * 25 // 1000
HOP = SAMPLE_RATE * 10 // 1000


def frames(audio: Tensor, size: int = FRAME, hop: int = HOP) -> Tensor:
    """[batch, samples] -> a view of it as [batch, frames, size]."""
    if isinstance(audio, np.ndarray):
        return np.lib.stride_tricks.sliding_window_view(audio, size, axis=-1)[..., ::hop, :]
    return audio.unfold(-1, size, hop)


def power(framed: Tensor, size: int, bins: int) -> Tensor:
    """The power in the first `bins` bins of a `size`-point transform of the last axis."""
    if isinstance(framed, np.ndarray):
        import scipy.fft  # twice as fast as NumPy's in float32

        spectrum = scipy.fft.rfft(framed, size)[..., :bins]
    else:
        spectrum = namespace(framed).fft.rfft(framed, size)[..., :bins]
    return spectrum.real**2 + spectrum.imag**2


def triangles(positions: Floats, corners: Floats) -> Floats:
    """[bins, filters]: filter i rises from corners[i] to 1 at corners[i + 1] and falls to corners[i + 2]."""
    rising = (positions[:, None] - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - positions[:, None]) / (corners[2:] - corners[1:-1])
    return np.maximum(0, np.minimum(rising, falling)).astype(np.float32)
