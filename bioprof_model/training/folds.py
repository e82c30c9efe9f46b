"""Splitting examples for cross-validation."""

import numpy as np

from bioprof_model.arrays import Ints
from bioprof_model.examples import Examples

FOLDS = 4


def assign_folds(examples: Examples, rng: np.random.Generator) -> Ints:
    """Whole unknown labels go to a fold, as do whole recordings, with each class spread as evenly as that allows."""
    folds, by_label = np.empty(len(examples), int), len(examples.unknown_names) > 1
    placed: dict[str, int] = {}
    names, counts = np.unique(examples.names, return_counts=True)
    unknown_folds = dict(zip(examples.unknown_names, rng.permutation(len(examples.unknown_names)) % FOLDS, strict=True))
    for name in names[np.argsort(counts, kind="stable")]:
        rows = np.flatnonzero(examples.names == name)
        if by_label and name in unknown_folds:
            folds[rows] = unknown_folds[name]
            continue
        recordings, numbers, sizes = np.unique(examples.recordings[rows], return_inverse=True, return_counts=True)
        load, chosen = rng.random(FOLDS) / 2, np.array([placed.get(recording, -1) for recording in recordings])
        if len(set(chosen)) == 1:  # nothing is placed yet, or all in one fold, which would leave none to train on
            chosen[:] = -1
        load += np.bincount(chosen[chosen >= 0], sizes[chosen >= 0], FOLDS)
        for number in rng.permutation(np.flatnonzero(chosen < 0)):
            chosen[number] = placed[str(recordings[number])] = int(load.argmin())
            load[chosen[number]] += sizes[number]
        folds[rows] = chosen[numbers]
    return folds
