"""Splitting windows for cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bioprof_model.examples import MADE_UP, Labelled
from bioprof_model.labels import UNKNOWN
from bioprof_model.support.arrays import Ints
from bioprof_model.training.data.corpus import MIN_RECORDINGS

FOLDS = 4


@dataclass(frozen=True)
class Folds:
    by_name: dict[str, int]
    """Of each recording, and of each stretch that is split from its recording."""

    @classmethod
    def assign(
        cls, windows: Labelled, classes: Sequence[str], rng: np.random.Generator, earlier: "Folds | None" = None
    ) -> "Folds":
        """Whole recordings go to a fold, with each label spread as evenly as that allows.

        A label with too few recordings is split by stretches. Clips of one unknown label stay together, so that each
        is scored by a model that never met its kind.
        """
        holds = windows.holds(windows.labels)
        holds = np.column_stack([holds, ~holds.any(1)])
        real = ~windows.varied
        is_scarce = np.array([len(set(windows.recordings[column & real])) < MIN_RECORDINGS for column in holds.T])
        is_split = (holds & is_scarce).any(1) & np.isin(windows.stretches, windows.stretches[real])
        is_split = np.isin(windows.stretches, windows.stretches[is_split])
        names, units = np.unique(np.where(is_split, windows.stretches, windows.recordings), return_inverse=True)
        folds = np.array([earlier.by_name.get(name, -1) if earlier else -1 for name in names.tolist()])

        outliers = [label for label in windows.others(classes) if label not in (UNKNOWN, MADE_UP)]
        is_mixed = np.isin(units, units[~windows.from_clip | windows.holds(classes).any(1)])
        for turn, label in enumerate(rng.permutation(outliers) if len(outliers) >= FOLDS else ()):
            folds[units[holds[:, windows.labels.index(label)] & ~is_mixed & (folds[units] < 0)]] = turn % FOLDS
        for column in holds.T[np.argsort(holds.sum(0), kind="stable")]:
            sizes = np.bincount(units[column], minlength=len(names))
            load = np.bincount(folds[folds >= 0], sizes[folds >= 0], FOLDS) + rng.random(FOLDS) / 2
            for unit in rng.permutation(np.flatnonzero((sizes > 0) & (folds < 0))):
                folds[unit] = load.argmin()
                load[folds[unit]] += sizes[unit]
        return cls(dict(zip(names.tolist(), folds.tolist(), strict=True)))

    def of(self, windows: Labelled) -> Ints:
        """A window whose recording took no part in training may go to any fold."""
        names = zip(windows.stretches.tolist(), windows.recordings.tolist(), strict=True)
        return np.array([self.by_name.get(stretch, self.by_name.get(recording, 0)) for stretch, recording in names])
