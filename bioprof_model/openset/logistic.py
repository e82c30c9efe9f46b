"""Penalised logistic regression for windows, where a label says only that one of several views holds a sound."""

from typing import NamedTuple

import numpy as np

from bioprof_model.support.arrays import Bools, Floats, sigmoid

_SHARPNESS = 2.0
"""Of the soft maximum over views."""
_MAX_STEPS = 60


class Evidence(NamedTuple):
    """What is known of each target: which views make up a window's verdict, and how much that verdict weighs."""

    views: Bools
    """[windows, views, targets]"""
    weights: Floats
    """[windows, targets], or anything that broadcasts to that."""


def fit_logistic(
    features: Floats,
    present: Evidence,
    absent: Evidence,
    penalty: float | Floats,
    *,
    offsets: float | Floats = 0,
    expected: float | Floats = 0,
    lowest: float | Floats = -np.inf,
    marked_share: float | Floats = 1,
) -> Floats:
    """[windows, views, features] -> weights [features, targets], for logits of `offsets + features @ weights`.

    The weights are drawn towards `expected`, and are at least `lowest`. An absence is doubted if only a `marked_share`
    of the sounds that are there have been marked.
    """
    from scipy.optimize import Bounds, minimize

    (count, views, size), targets = features.shape, present.views.shape[2]
    flat, shape = features.reshape(-1, size), (size, targets)
    centre, floor = (np.broadcast_to(own, shape) for own in (expected, lowest))
    sides = [
        (np.where(side.views, 0, -1e3).astype(flat.dtype), (side.weights * side.views.any(1)).astype(flat.dtype))
        for side in (present, absent)
    ]
    start, share = np.asarray(offsets, flat.dtype), np.asarray(marked_share, flat.dtype) * (1 - np.float32(1e-6))

    def loss(values: Floats) -> tuple[float, Floats]:
        weights = values.reshape(shape)
        logits = start + (flat @ weights.astype(flat.dtype)).reshape(count, views, targets)
        total, slopes = float((penalty * (weights - centre) ** 2).sum()) / 2, np.zeros_like(logits)
        for is_absent, (hidden, own) in enumerate(sides):
            top = (shown := logits + hidden).max(1, keepdims=True)
            shares = np.exp(_SHARPNESS * np.maximum(shown - top, -20))
            summed = shares.sum(1)
            best = top[:, 0] + np.log(summed) / _SHARPNESS
            chance = sigmoid(best)
            if is_absent:
                losses, slope = -np.log1p(-share * chance), share * chance * (1 - chance) / (1 - share * chance)
            else:
                losses, slope = np.logaddexp(0, -best), chance - 1
            total += float((own * losses).sum(dtype=float))
            slopes += shares * (own * slope / summed)[:, None]
        return total, (flat.T @ slopes.reshape(-1, targets) + penalty * (weights - centre)).ravel()

    bounds = Bounds(floor.ravel(), np.inf) if np.isfinite(floor).any() else None
    options = {"maxiter": _MAX_STEPS, "ftol": 1e-5, "maxcor": 6}
    return minimize(loss, centre.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x.reshape(shape)
