"""Open-set metrics, as fractions. A row is accepted when its knownness is at least the threshold."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

from bioprof_model.support.arrays import Bools, Floats, Ints

METRICS = (
    "ACC_k",
    "ACC_u_subset_mean",
    "ACC_u_subset_std",
    "ACC_subset_mean",
    "ACC_subset_std",
    "AUROC",
    "FPR@95TPR",
    "OSCR",
)
_SUBSET_SIZE = 3
_MAX_SUBSETS = 20_000
"""Reached at 51 unknown labels. Beyond it the subsets are a seeded sample."""


@dataclass(frozen=True)
class Scored:
    """Scored rows. A label is a known class's number, or -1 - n for unknown label number n."""

    knownness: Floats
    predicted: Ints
    labels: Ints

    @property
    def known(self) -> Bools:
        return self.labels >= 0

    @property
    def named(self) -> Bools:
        return self.predicted == self.labels

    def __getitem__(self, rows: Bools | Ints) -> "Scored":
        return Scored(self.knownness[rows], self.predicted[rows], self.labels[rows])

    @cached_property
    def _subsets(self) -> tuple[Ints, Ints]:
        """Each unknown row's label from 0, and the [subsets, 3] of those labels."""
        present, labels = np.unique(self.labels[~self.known], return_inverse=True)
        size = min(_SUBSET_SIZE, len(present))
        if comb(len(present), size) <= _MAX_SUBSETS:
            return labels, np.array(list(combinations(range(len(present)), size)))
        rng = np.random.default_rng(0)
        return labels, np.array([rng.choice(len(present), size, replace=False) for _ in range(_MAX_SUBSETS)])

    def accuracies(self, threshold: float | Floats) -> tuple[float, Floats]:
        """The share of known rows accepted and rightly named, and of each subset's unknown rows rejected."""
        accepted = self.knownness >= threshold
        labels, subsets = self._subsets
        rejected, counts = np.bincount(labels, ~accepted[~self.known]), np.bincount(labels)
        return float((accepted & self.named)[self.known].mean()), rejected[subsets].sum(1) / counts[subsets].sum(1)

    def curve(self) -> tuple[Floats, Floats, Floats]:
        """As the threshold falls: the shares of unknowns accepted, knowns accepted, and knowns accepted and named."""
        order = np.argsort(-self.knownness, kind="stable")
        ends = np.flatnonzero(np.append(self.knownness[order][1:] != self.knownness[order][:-1], True))

        def share(rows: Bools, among: Bools) -> Floats:
            return np.append(0, np.cumsum(rows[order])[ends] / among.sum())

        return share(~self.known, ~self.known), share(self.known, self.known), share(self.named, self.known)


def evaluate(scored: Scored, threshold: float | Floats) -> dict[str, float]:
    """The paper's metrics. Those that need both sides are NaN where one has no rows."""
    known, accepted = scored.known, scored.knownness >= threshold
    if known.all():
        return dict.fromkeys(METRICS, np.nan) | {"ACC_k": float((accepted & scored.named).mean())}
    if not known.any():
        return dict.fromkeys(METRICS, np.nan) | {"ACC_u_subset_mean": float((~accepted).mean())}
    right, rejected = scored.accuracies(threshold)
    spread = rejected.std(ddof=1) if len(rejected) > 1 else 0
    false, true, named = scored.curve()
    floor = np.quantile(scored.knownness[known], 0.05, method="lower")
    accuracies = right, rejected.mean(), spread, (right + rejected.mean()) / 2, spread / 2
    rankings = np.trapezoid(true, false), (scored.knownness[~known] >= floor).mean(), np.trapezoid(named, false)
    return dict(zip(METRICS, map(float, accuracies + rankings), strict=True))
