"""A rule's scores on labelled rows, in the form that reports need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bioprof_model.arrays import Bools, Ints
from bioprof_model.examples import Examples
from bioprof_model.files import printable
from bioprof_model.openset.metrics import Scored, evaluate
from bioprof_model.openset.rule import Rule
from bioprof_model.training.clip import Clip
from bioprof_model.training.fit import Fit

SERVED = "as the daemon decides"


@dataclass(frozen=True)
class Results:
    classes: Sequence[str]
    threshold: float
    scored: Scored
    names: np.ndarray
    files: list[str]
    offsets_s: list[float]

    @classmethod
    def held_out(cls, fit: Fit, classes: Sequence[str], examples: Examples, clips: Sequence[Clip]) -> "Results":
        """By the rule alone, as published."""
        return cls(classes, fit.rule.threshold, fit.held_out, *_origins(examples, fit.rows, clips))

    @classmethod
    def of(cls, rule: Rule, classes: Sequence[str], examples: Examples, clips: Sequence[Clip]) -> "Results":
        """By the rule alone, as published."""
        scored = Scored(*rule(examples.embeddings), examples.labels(classes))
        return cls(classes, rule.threshold, scored, *_origins(examples, np.arange(len(examples)), clips))

    def by_method(self, method: str, decided: Scored) -> dict[str, "Results"]:
        """Under their titles, given what `decide` makes of the same rows. The first is what the CSV reports hold.

        The paper's figures are those of its rule, without a gate, and they stay so.
        """
        served = replace(self, scored=decided)
        return {method: self, f"{method}, {SERVED}": served} if method == "paper" else {method: served}

    @cached_property
    def metrics(self) -> dict[str, float]:
        return evaluate(self.scored, self.threshold)

    @property
    def accepted(self) -> Bools:
        return self.scored.knownness >= self.threshold

    def outcomes(self, known: bool) -> dict[str, Ints]:
        """For each true label on one side: its windows accepted as each class, then those rejected."""
        said = np.where(self.accepted, self.scored.predicted, len(self.classes))
        side = self.scored.known == known
        return {
            str(name): np.bincount(said[side & (self.names == name)], minlength=len(self.classes) + 1)
            for name in np.unique(self.names[side])
        }


def _origins(examples: Examples, rows: Ints, clips: Sequence[Clip]) -> tuple[np.ndarray, list[str], list[float]]:
    owners = [clips[place] if place >= 0 else None for place in examples.clips[rows]]
    starts = [clip.span_s[0] if clip and clip.span_s else 0 for clip in owners]
    files = [printable(clip.path) if clip else "" for clip in owners]
    return examples.names[rows], files, (examples.offsets_s[rows] + starts).round(3).tolist()
