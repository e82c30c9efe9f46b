"""Known against unknown, with one label a row: the form that the paper's metrics and reports need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.openset.metrics import METRICS, Scored, evaluate
from bioprof_model.openset.rule import Rule
from bioprof_model.support.arrays import Bools, Floats, Ints
from bioprof_model.support.files import printable
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import LabelledFile
from bioprof_model.training.reports.decided import Decisions

SERVED = "as the daemon decides"


@dataclass(frozen=True)
class Results:
    classes: Sequence[str]
    thresholds: float | Floats
    """One for all rows, or each row's."""
    scored: Scored
    names: np.ndarray
    files: list[str]
    offsets_s: list[float]
    untold: frozenset[str] = frozenset()
    """The classes that have too few recordings for a figure."""
    can_tell: bool = True

    @classmethod
    def by_rule(cls, rule: Rule, classes: Sequence[str], examples: Examples, clips: Sequence[Clip]) -> "Results":
        """Without the daemon's gate, as published."""
        scored = Scored(*rule(examples.embeddings), examples.labels(classes))
        return cls(
            classes, rule.threshold, scored, examples.names, *_origins(examples.clips, examples.offsets_s, clips)
        )

    @classmethod
    def of(cls, decisions: Decisions, files: Sequence[LabelledFile]) -> "Results":
        """A row for each class that a window holds, and one for each window that holds only other labels.

        A row is accepted when the daemon detects a class in it, and named when its own is among those.
        """
        windows, own = np.nonzero(decisions.present)
        strangers = np.flatnonzero((decisions.outliers != "") & ~decisions.present.any(1))
        rows, classes = decisions[np.append(windows, strangers)], np.array(decisions.classes)
        truth = np.append(own, -1 - np.unique(decisions.outliers[strangers], return_inverse=True)[1])
        is_named = (truth >= 0) & rows.detected[np.arange(len(rows)), truth.clip(min=0)]
        is_accepted = is_named | rows.detected[:, classes != BACKGROUND].any(1)
        below = np.nextafter(rows.thresholds, -np.inf)
        knownness = np.where(
            is_accepted, np.maximum(rows.knownness, rows.thresholds), np.minimum(rows.knownness, below)
        )
        scored = Scored(knownness, np.where(is_named, truth, rows.nearest), truth)
        names = np.append(classes[own], decisions.outliers[strangers])
        return cls(decisions.classes, rows.thresholds, scored, names, *_origins(rows.files, rows.offsets_s, files))

    @cached_property
    def metrics(self) -> dict[str, float]:
        is_told = self.can_tell and len(self.names)
        return evaluate(self.scored, self.thresholds) if is_told else dict.fromkeys(METRICS, np.nan)

    @property
    def accepted(self) -> Bools:
        return self.scored.knownness >= self.thresholds

    def outcomes(self, known: bool) -> dict[str, Ints]:
        """For each true label on one side: its windows accepted as each class, then those rejected."""
        said = np.where(self.accepted, self.scored.predicted, len(self.classes))
        side = self.scored.known == known
        return {
            str(name): np.bincount(said[side & (self.names == name)], minlength=len(self.classes) + 1)
            for name in np.unique(self.names[side])
        }

    def summary(self, where: str) -> str:
        metrics, known = self.metrics, self.scored.known
        named = f"{metrics['ACC_k']:.1%} of known sounds named"
        rejected = f"{metrics['ACC_u_subset_mean']:.1%} of unknown ones rejected"
        if known.all():
            return f"{named} {where}; there were no unknown ones, or too few to tell."
        if not known.any():
            return f"There were no known sounds; {rejected} {where}."
        balanced, auroc = metrics["ACC_subset_mean"], metrics["AUROC"]
        return f"Balanced accuracy {balanced:.1%} {where}: {named}, {rejected}; AUROC {auroc:.1%}."


def _origins(
    places: Ints, offsets_s: Floats, files: Sequence[Clip] | Sequence[LabelledFile]
) -> tuple[list[str], list[float]]:
    starts_s = [(files[place].span_s or [0])[0] for place in places]
    return [printable(files[place].path) for place in places], (offsets_s + starts_s).round(3).tolist()
