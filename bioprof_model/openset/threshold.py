"""Choosing the knownness at which a window is accepted."""

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.openset.metrics import Scored

_MAX_CANDIDATES = 198


def choose_threshold(scored: Scored, subset_aware: bool = True) -> float:
    """The candidate with the best balanced accuracy. A tie goes to the one that rejects more unknowns."""
    scores = np.unique(scored.knownness)
    if len(scores) > _MAX_CANDIDATES:
        scores = np.quantile(scores, np.linspace(0, 1, _MAX_CANDIDATES))

    def merit(threshold: float) -> tuple[float, float]:
        right, by_subset = scored.accuracies(threshold)
        rejected = by_subset.mean() if subset_aware else (scored.knownness[~scored.known] < threshold).mean()
        return round(right + rejected, 12), rejected

    return float(max([-np.inf, *scores, np.inf], key=merit))


def class_thresholds(scored: Scored, classes: int, subset_aware: bool = True) -> Floats:
    """A threshold for each predicted class; the global one where a class drew only one side."""
    thresholds = np.full(classes, choose_threshold(scored, subset_aware))
    for label in range(classes):
        rows = scored[scored.predicted == label]
        if rows.known.any() and not rows.known.all():
            thresholds[label] = choose_threshold(rows, subset_aware)
    return thresholds
