"""The published open-set rule: cues are fused into one knownness, and a threshold accepts or rejects the window."""

from dataclasses import dataclass

import numpy as np

from bioprof_model.openset.cues import CueScorer
from bioprof_model.openset.metrics import Scored
from bioprof_model.support.arrays import Bools, Floats, Ints

_STEPS, _RATE, _PENALTY = 2000, 0.05, 0.001
_MAX_CANDIDATES = 198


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


@dataclass(frozen=True)
class Rule:
    cue_scorer: CueScorer
    cues: tuple[str, ...]
    fusion: Fusion
    threshold: float

    def __call__(self, embeddings: Floats) -> tuple[Floats, Ints]:
        """Each row's knownness and nearest class."""
        cues, predicted = self.cue_scorer(embeddings, self.cues)
        return self.fusion(cues), predicted


def calibrate(cues: Floats, predicted: Ints, labels: Ints) -> tuple[Fusion, float, Scored]:
    """Fit the fusion and threshold to held-out rows, and score those."""
    fusion = fit_fusion(cues, labels >= 0)
    scored = Scored(fusion(cues), predicted, labels)
    return fusion, choose_threshold(scored), scored
