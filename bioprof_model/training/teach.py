"""Teaching a bundle more, without the audio that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bioprof_model.bundle import Bundle
from bioprof_model.errors import BioprofError
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import UNTRAINED
from bioprof_model.openset.metrics import Scored
from bioprof_model.training import SEED, extras
from bioprof_model.training.assemble import assemble, with_outliers
from bioprof_model.training.clip import Clip
from bioprof_model.training.decided import decided, decided_held_out
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import Fit, fit_robust

_COPIES = 4


@dataclass(frozen=True)
class Lesson:
    bundle: Bundle
    classes: list[dict[str, Any]]
    """For each class: its `label`, its number of `new` clips, and the share of its held-out windows that were rightly
    detected `before` and `after`."""
    unknown: dict[str, float]
    """The share of held-out unknown windows rejected `before` and `after`."""


def teach(bundle: Bundle | None, clips: Sequence[Clip], embedder: Embedder) -> Lesson:
    """Train on what `bundle` remembers and on `clips`. A label that was an outlier becomes known if clips name it."""
    plain = embedder.embed(clips)
    classes = sorted({*(bundle.labels if bundle else ()), *(clip.label for clip in clips if clip.known)})
    if not set(classes) - {BACKGROUND}:
        raise BioprofError("there is no sound to learn yet; give a group a name on the review page first")
    old = [bundle.memory[bundle.memory.names != extras.MADE_UP]] if bundle else []
    copies = extras.altered_copies(embedder, clips, plain, _COPIES)
    examples = with_outliers(Examples.join([*old, plain, copies]).relative_to(classes), embedder)
    fit = fit_robust(examples, classes, SEED)
    training = {"method": "robust", "seed": SEED, "taught_from": bundle.id if bundle else UNTRAINED}
    taught = assemble(
        fit, classes, clips, plain, embedder, bundle.ranges if bundle else None, training | {"taught_clips": len(clips)}
    )
    says, now = _held_out(taught, fit, examples, clips, embedder)

    said, truth = np.full(len(plain), ""), plain.names
    if bundle:  # It has seen what it remembers, so those rows are judged by cross-validation too.
        remembered = with_outliers(old[0], embedder)
        earlier = _held_out(bundle, fit_robust(remembered, list(bundle.labels), SEED), remembered, [], embedder)
        said = _said(decided(bundle, plain, clips, embedder), bundle.rule.threshold, bundle.labels)
        said, truth = np.concatenate([earlier[0], said]), np.concatenate([earlier[1], truth])

    def shares(name: str) -> dict[str, float]:
        return {"before": _share(said[truth == name] == name), "after": _share(says[now == name] == name)}

    rows = [{"label": name, "new": sum(clip.label == name for clip in clips), **shares(name)} for name in classes]
    unknown = shares("") if bundle else shares("") | {"before": 1.0}
    return Lesson(taught, rows, unknown)


def _held_out(
    bundle: Bundle, fit: Fit, examples: Examples, clips: Sequence[Clip], embedder: Embedder
) -> tuple[np.ndarray, np.ndarray]:
    """What is said of each held-out row, and its truth. Both are empty for an unknown."""
    scored = decided_held_out(bundle, fit, examples, clips, embedder)
    return _said(scored, fit.rule.threshold, bundle.labels), np.where(scored.known, examples.names[fit.rows], "")


def _said(scored: Scored, threshold: float, classes: Sequence[str]) -> np.ndarray:
    return np.where(scored.knownness >= threshold, np.array(classes)[scored.predicted], "")


def _share(hits: np.ndarray) -> float:
    return round(float(hits.sum() / max(1, len(hits))), 3)
