"""Teaching a bundle more, without the audio that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bioprof_model.bundle import Bundle
from bioprof_model.examples import Examples
from bioprof_model.training import SEED, extras
from bioprof_model.training.assemble import assemble, with_outliers
from bioprof_model.training.clip import Clip
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import fit_robust

_COPIES = 4


@dataclass(frozen=True)
class Lesson:
    bundle: Bundle
    classes: list[dict[str, Any]]
    """For each class: its `label`, its number of `new` clips, and the share of its held-out windows that were rightly
    detected `before` and `after`."""
    unknown: dict[str, float]
    """The share of held-out unknown windows rejected `before` and `after`."""


def teach(bundle: Bundle, clips: Sequence[Clip], embedder: Embedder) -> Lesson:
    """Train on what `bundle` remembers and on `clips`. A label that was an outlier becomes known if clips name it."""
    plain = embedder.embed(clips)
    classes = sorted({*bundle.labels, *(clip.label for clip in clips if clip.known)})
    old = bundle.memory[bundle.memory.names != extras.MADE_UP]
    copies = extras.altered_copies(embedder, clips, plain, _COPIES)
    examples = with_outliers(Examples.join([old, plain, copies]).relative_to(classes), embedder)
    fit = fit_robust(examples, classes, SEED)
    training = {"method": "robust", "seed": SEED, "taught_from": bundle.id, "taught_clips": len(clips)}
    sounds = extras.gate_sounds(embedder, clips, plain)
    taught = assemble(fit, classes, sounds, embedder.encoder, bundle.ranges, training)

    # The old bundle has seen what it remembers, so those rows are judged by cross-validation too.
    remembered = with_outliers(old, embedder)
    earlier = fit_robust(remembered, list(bundle.labels), SEED)
    knownness, nearest = bundle.rule(plain.embeddings)
    said = np.concatenate([
        _said(earlier.held_out.knownness >= earlier.rule.threshold, earlier.held_out.predicted, bundle.labels),
        _said(knownness >= bundle.rule.threshold, nearest, bundle.labels),
    ])  # fmt: skip
    truth = np.concatenate([np.where(earlier.held_out.known, remembered.names[earlier.rows], ""), plain.names])
    says = _said(fit.held_out.knownness >= fit.rule.threshold, fit.held_out.predicted, classes)
    now = np.where(fit.held_out.known, examples.names[fit.rows], "")

    def shares(name: str) -> dict[str, float]:
        return {"before": _share(said[truth == name] == name), "after": _share(says[now == name] == name)}

    rows = [{"label": name, "new": sum(clip.label == name for clip in clips), **shares(name)} for name in classes]
    return Lesson(taught, rows, shares(""))


def _said(accepted: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    return np.where(accepted, np.array(classes)[predicted], "")


def _share(hits: np.ndarray) -> float:
    return round(float(hits.sum() / max(1, len(hits))), 3)
