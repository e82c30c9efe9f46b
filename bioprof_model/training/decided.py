"""Labelled windows through `decide`, so that a reported figure is the daemon's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bioprof_model.bundle import Bundle
from bioprof_model.decision import Stretch, decide
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.openset.metrics import Scored
from bioprof_model.training.clip import Clip
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import Fit

_CHUNK = 1024


def decided(bundle: Bundle, examples: Examples, clips: Sequence[Clip], embedder: Embedder) -> Scored:
    """A row is accepted when the daemon would detect a class in it, and named when its own is among those.

    For the class `background`, that is the verdict background. A row that the gate stops falls under the threshold.
    """
    model, threshold, classes = Model(embedder.encoder, bundle), bundle.rule.threshold, bundle.labels
    knownness, predicted = np.empty(len(examples)), np.empty(len(examples), int)
    for first in range(0, len(examples), _CHUNK):
        rows = np.arange(first, min(first + _CHUNK, len(examples)))
        for row, verdict in zip(rows, decide([Stretch(embedder.heard(examples[rows], clips))], model), strict=True):
            name, scores = examples.names[row], {own.label: own.knownness for own in verdict.detections}
            if name == BACKGROUND and name in classes and verdict.kind == "background":
                scores = {BACKGROUND: max(verdict.knownness, threshold)}
            said = name if name in scores else verdict.nearest
            knownness[row] = scores.get(said, min(verdict.knownness, np.nextafter(threshold, -np.inf)))
            predicted[row] = classes.index(said)
    return Scored(knownness, predicted, examples.relative_to(classes).labels(classes))


def decided_held_out(bundle: Bundle, fit: Fit, examples: Examples, clips: Sequence[Clip], embedder: Embedder) -> Scored:
    """The rows of `fit.held_out`, each decided by `bundle` with the head that never met it in place of its own."""
    knownness, predicted = fit.held_out.knownness.copy(), fit.held_out.predicted.copy()
    for judge, present, rows in fit.trials:
        labels = tuple(bundle.labels[label] for label in present)
        trial = replace(bundle, labels=labels, rule=replace(fit.rule, judge=judge))
        scored = decided(trial, examples[fit.rows[rows]], clips, embedder)
        knownness[rows], predicted[rows] = scored.knownness, present[scored.predicted]
    return Scored(knownness, predicted, fit.held_out.labels)
