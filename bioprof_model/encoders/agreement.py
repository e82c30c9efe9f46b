"""How a faster precision is checked against float32."""

from functools import cache

import numpy as np

from bioprof_model.arrays import Floats, unit
from bioprof_model.audio import synthetic

MIN_COSINE = 0.99
"""The least `agreement` with float32 that a faster precision must keep."""
MIN_FLOAT_COSINE = 0.995
"""Stricter for 16-bit floats, because thresholds are calibrated on their embeddings."""


@cache
def probe() -> Floats:
    """The windows on which a precision is checked. They have no part in calibrating it."""
    return np.stack(synthetic.scenes(8, seed=1))


def agreement(embeddings: Floats, reference: Floats) -> float:
    """The lowest cosine between like rows, after removing the mean, which would flatter any result."""
    mean = reference.mean(0)
    return float(np.nan_to_num((unit(embeddings - mean) * unit(reference - mean)).sum(-1)).min())
