"""SoX's resampler. For tensors it is a matrix product, so that a GPU hears what a CPU does."""

import math
from functools import cache

import numpy as np
import soxr

from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, spectra
from bioprof_model.support.arrays import Floats, Tensor, namespace, on_device_of

_REACH = 110
"""How far the filter reaches to each side, in samples at the lower of the two rates."""
_COMMON_RATES = frozenset({8_000, 16_000, 22_000, 22_050, 24_000, SAMPLE_RATE, 44_100, 48_000, 96_000, 192_000})


def is_supported(rate: int) -> bool:
    return rate in _COMMON_RATES


def resample(audio: Tensor, rate: int, to: int = SAMPLE_RATE) -> Tensor:
    """[windows, 8 s at `rate`] -> [windows, 8 s at `to`]."""
    if rate == to:
        return audio
    if isinstance(audio, np.ndarray):
        return soxr.resample(audio.T, rate, to).T
    xp, (matrix, step) = namespace(audio), _matrix(rate, to)
    margin = xp.zeros_like(audio[:, : (len(matrix) - step) // 2])
    padded = xp.concatenate([margin, audio, margin], axis=1)
    return (spectra.frames(padded, len(matrix), step) @ on_device_of(matrix, audio)).reshape(len(audio), WINDOW_S * to)


@cache
def _matrix(rate: int, to: int) -> tuple[Floats, int]:
    """[step + 2 * margin, outputs]: the response to an impulse at each input of one step, and the step."""
    common = math.gcd(rate, to)
    inputs, outputs = rate // common, to // common
    periods = 2 ** max(0, math.ceil(math.log2(128 / outputs)))
    margin = math.ceil(_REACH * max(1, rate / to) / inputs)
    responses = soxr.resample(np.eye((periods + 2 * margin) * inputs, dtype=np.float32), rate, to)
    return np.ascontiguousarray(responses[margin * outputs : (margin + periods) * outputs].T), periods * inputs
