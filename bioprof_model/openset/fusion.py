"""Fusing cues into one knownness, by logistic regression of known against unknown."""

from dataclasses import dataclass

import numpy as np

from bioprof_model.arrays import Bools, Floats

_STEPS, _RATE, _PENALTY = 2000, 0.05, 0.001


@dataclass(frozen=True)
class Fusion:
    mean: Floats
    deviation: Floats
    weights: Floats
    bias: Floats
    """One element."""

    def __call__(self, cues: Floats) -> Floats:
        """[rows, cues] -> the logit of being known."""
        return (cues - self.mean) / self.deviation @ self.weights + self.bias


def fit_fusion(cues: Floats, known: Bools) -> Fusion:
    """Each side weighs a half in total, however many rows it has."""
    cues = cues.astype(np.float64)
    mean, deviation = cues.mean(0), cues.std(0, ddof=1)
    deviation[deviation < 1e-12] = 1
    standard = np.asfortranarray((cues - mean) / deviation)
    shares = np.where(known, 0.5 / known.sum(), 0.5 / (~known).sum())
    weights, bias = np.full(cues.shape[1], 1 / cues.shape[1]), np.zeros(1)
    for _ in range(_STEPS):
        errors = shares * (0.5 + 0.5 * np.tanh((standard @ weights + bias) / 2) - known)
        weights -= _RATE * (errors @ standard + _PENALTY * weights)
        bias -= _RATE * errors.sum()
    return Fusion(mean, deviation, weights, bias)
