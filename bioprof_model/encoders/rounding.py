"""A layer's weights as 8-bit numbers, by smoothing: each input channel's range is shared with its weights."""

from typing import NamedTuple

import numpy as np

from bioprof_model.arrays import Floats, Ints

_MIGRATION = 0.55
"""How much of the difference between channels' ranges moves from the activations to the weights."""


class _Allowance(NamedTuple):
    headroom: float
    """Multiplies each channel's range, which was measured on only a few windows."""
    spare: float
    """This share of the layer's median range is added: a channel that was quiet in calibration may not stay so."""
    outliers: float
    """The share of channels that may have coarse steps without making the others' coarse too."""
    copies: int
    """Channels that are added to share those outliers' large weights."""


_USUAL, _AFTER_GELU = _Allowance(1.05, 0.15, 0, 0), _Allowance(1.35, 0.6, 0.01, 64)


class Layer(NamedTuple):
    """The output is `(whole * scale) @ levels + bias`, where the levels are `(input - base) / step`, from 0 to 255."""

    base: Floats
    step: Floats
    whole: Ints
    scale: Floats
    bias: Floats

    def with_outputs(self, rows: Ints) -> "Layer":
        return self._replace(whole=self.whole[rows], scale=self.scale[rows], bias=self.bias[rows])


def round_layer(
    weight: Floats, bias: Floats, ranges: Floats, after_gelu: bool, narrow_sums: bool
) -> tuple[Layer, Ints]:
    """The layer, and which input channels it takes, in order. After a GELU it takes some of them more than once."""
    allowance, mean = _AFTER_GELU if after_gelu else _USUAL, ranges[2]
    base, step = _grid(weight, ranges, allowance)
    channels = _spread(np.linalg.norm(weight * step, axis=0), allowance.copies)
    whole, scale = _round((weight * step / np.bincount(channels))[:, channels], narrow_sums)
    # The bias takes up the offset, and the mean error that rounding the weights would leave.
    bias = bias + weight @ mean - (whole * scale[:, None]) @ ((mean - base) / step)[channels]
    return Layer(base[channels], step[channels], whole, scale, bias), channels


def _grid(weight: Floats, ranges: Floats, allowance: _Allowance) -> tuple[Floats, Floats]:
    """Each input channel's lowest level, and its step."""
    low, high, mean = ranges
    below, above = (x * allowance.headroom + np.median(x) * allowance.spare + 1e-4 for x in (mean - low, high - mean))
    span = below + above
    shape = span**_MIGRATION / (np.sqrt(np.square(weight).mean(0)) + 1e-8) ** (1 - _MIGRATION)
    step = np.maximum(shape * np.quantile(span / shape, 1 - allowance.outliers), span) / 255
    # Spare levels go to both sides, in proportion; zero stays exact, for GELU's many near-zeros.
    return np.round((mean - 255 * step * below / span) / step) * step, step


def _spread(sizes: Floats, copies: int) -> Ints:
    """Every channel once, then `copies` more of those with the largest weights, which would set all others' scale."""
    counts = np.ones(len(sizes), int)
    for _ in range(copies):
        counts[(sizes / counts).argmax()] += 1
    channels = np.arange(len(sizes))
    return np.concatenate([channels, np.repeat(channels, counts - 1)])


def _round(weight: Floats, narrow_sums: bool) -> tuple[Ints, Floats]:
    """Whole numbers, and each row's scale. A narrow pair rounds to 128 at most, and 128 * 255 fits in 16 bits."""
    largest = np.abs(weight).max(1)
    if narrow_sums:
        largest = np.maximum(largest, np.abs(np.add.reduceat(weight, range(0, weight.shape[1], 2), axis=1)).max(1))
    scale = largest / 127 + 1e-20
    return np.round(weight / scale[:, None]).astype(np.int8), scale
