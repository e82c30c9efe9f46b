"""Precision and recall. The unit is one class in one window, which is one detection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bioprof_model.labels import BACKGROUND
from bioprof_model.support.arrays import Floats, sigmoid
from bioprof_model.training.data.corpus import MIN_RECORDINGS
from bioprof_model.training.reports.decided import Decisions

UNTOLD = "can't tell yet"
WANTED_PRECISION = 0.9
_LOW_PRECISION = 0.7
_MIN_WINDOWS, _MIN_RECORDINGS_IN_ALL = 8, 20
_CURVE_POINTS = 200


@dataclass(frozen=True)
class ClassScore:
    """A figure is NaN where it can't be told."""

    label: str
    annotated: int
    recordings: int
    detections: int
    right: int
    precision: float
    recall: float
    average_precision: float
    false_per_hour: float
    threshold: float
    threshold_for_precision: float
    """The lowest score that gives the wanted precision, if any does."""
    recall_there: float
    curve: Floats
    """Rows of score, precision and recall, as the threshold falls."""

    @property
    def f1(self) -> float:
        return 2 * self.right / max(1, self.annotated + self.detections)

    def as_row(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name != "curve"}
        return {name: _rounded(value) if isinstance(value, float) else value for name, value in values.items()}


@dataclass(frozen=True)
class Scores:
    classes: list[ClassScore]
    wanted_precision: float
    hours: float
    unknowns_flagged: float
    """The share of windows with another label in which an unknown was reported."""
    falsely_flagged: float
    can_tell: bool

    @classmethod
    def of(
        cls, decisions: Decisions, thresholds: Floats, wanted: float = WANTED_PRECISION, *, cautious: bool = False
    ) -> "Scores":
        """`thresholds` are logits. If `cautious`, no figure is given that rests on too few recordings."""
        numbers = [number for number, label in enumerate(decisions.classes) if label != BACKGROUND]
        classes = [_class_score(decisions, n, float(sigmoid(thresholds[n])), wanted, cautious) for n in numbers]
        recordings = len(set(decisions.recordings[decisions.present[:, numbers].any(1)]))
        can_tell = not cautious or recordings >= _MIN_RECORDINGS_IN_ALL or any(own.recall >= 0 for own in classes)
        groups = decisions.flagged[decisions.outliers != ""], decisions.flagged[decisions.is_familiar]
        flagged = [float(own.mean()) if len(own) >= (_MIN_WINDOWS if cautious else 1) else np.nan for own in groups]
        return cls(classes, wanted, float(decisions.durations_s.sum()) / 3600, flagged[0], flagged[1], can_tell)

    @property
    def overall(self) -> dict[str, float]:
        """With all classes pooled."""
        right, found, annotated = (
            sum(getattr(own, name) for own in self.classes) for name in ("right", "detections", "annotated")
        )
        told = [own.average_precision for own in self.classes if own.average_precision >= 0]
        figures = {
            "f1": _share(2 * right, found + annotated),
            "precision": _share(right, found),
            "recall": _share(right, annotated),
            "mean_average_precision": _share(sum(told), len(told)),
            "false_per_hour": _share(found - right, self.hours),
        }
        return figures if self.can_tell else dict.fromkeys(figures, np.nan)

    def as_json(self) -> dict[str, Any]:
        flags = {"unknowns_flagged": self.unknowns_flagged, "falsely_flagged": self.falsely_flagged}
        figures = self.overall | flags | {"hours": self.hours, "wanted_precision": self.wanted_precision}
        return {name: _rounded(value) for name, value in figures.items()} | {
            "classes": [own.as_row() for own in self.classes]
        }

    def warnings(self) -> Iterator[str]:
        for own in self.classes:
            if own.precision < _LOW_PRECISION:
                cure = "Check its marks, and add recordings of what is mistaken for it."
                if own.threshold_for_precision > 0:
                    cure = f"A threshold of {own.threshold_for_precision:.2f} gives {self.wanted_precision:.0%}."
                yield f"Low precision: only {own.right} of {own.detections} detections of {own.label} are right. {cure}"

    def table(self) -> Iterator[str]:
        """For a terminal."""
        width = max(len("Class"), *(len(own.label) for own in self.classes))
        wanted = f"for {self.wanted_precision:.0%}"
        yield f"{'Class':<{width}}  annotated  precision  recall  average precision  false/hour  threshold  {wanted}"
        untold = [own.label for own in self.classes if own.annotated and np.isnan(own.recall)]
        for own in (own for own in self.classes if own.label not in untold):
            start = f"{own.label:<{width}}  {own.annotated:>9}"
            shares = (_cell(value, ".0%") for value in (own.precision, own.recall, own.average_precision))
            rest = _cell(own.false_per_hour, ".1f"), f"{own.threshold:.2f}", _cell(own.threshold_for_precision, ".2f")
            yield start + "".join(
                f"  {cell:>{n}}" for cell, n in zip((*shares, *rest), (9, 6, 17, 10, 9, 7), strict=True)
            )
        if untold:
            yield f"With so few recordings, we {UNTOLD} for: {', '.join(untold)}."

    def summary(self, where: str) -> Iterator[str]:
        if not self.can_tell:
            yield f"Accuracy: {UNTOLD}. A class needs {_MIN_WINDOWS} windows from {MIN_RECORDINGS} recordings."
            return
        f1, precision, recall, mean, _ = (_cell(value, ".1%") for value in self.overall.values())
        yield f"F1 {f1} {where}: precision {precision}, recall {recall}, mean average precision {mean}."
        if self.unknowns_flagged >= 0:
            flagged = f"{self.unknowns_flagged:.0%} of windows with another label"
            yield f"An unknown is reported in {flagged}, and in {_cell(self.falsely_flagged, '.0%')} of the rest."


def _class_score(decisions: Decisions, number: int, threshold: float, wanted: float, cautious: bool) -> ClassScore:
    said = decisions.present[:, number] | decisions.absent[:, number]
    present, detected = decisions.present[said, number], decisions.detected[said, number]
    logits = decisions.logits[said, number]
    annotated, right, found = int(present.sum()), int((present & detected).sum()), int(detected.sum())
    recordings = len(set(decisions.recordings[said][present]))
    counts = decisions.classes[number], annotated, recordings, found, right
    if cautious and (annotated < _MIN_WINDOWS or recordings < MIN_RECORDINGS):
        return ClassScore(*counts, np.nan, np.nan, np.nan, np.nan, threshold, np.nan, np.nan, np.zeros((0, 3)))
    order = np.argsort(-logits, kind="stable")[: (logits > -np.inf).sum()]
    ends = np.flatnonzero(np.diff(logits[order], append=-np.inf))
    hits = np.cumsum(present[order])[ends]
    curve = np.column_stack([sigmoid(logits[order][ends]), hits / (ends + 1), hits / max(1, annotated)])
    average = float(np.diff(curve[:, 2], prepend=0) @ curve[:, 1]) if annotated else np.nan
    # Rounded up to two digits, a threshold may lose the very detections that gave it its precision.
    steps = np.arange(1, 100) / 100
    last = np.searchsorted(-curve[:, 0], -steps, "right") - 1
    good = np.flatnonzero((last >= 0) & (np.append(curve[:, 1], 0)[last] >= wanted))
    best = good[last[good] == last[good[0]]] if len(good) else good
    there = (float(steps[best[len(best) // 2]]), float(curve[last[best[0]], 2])) if len(best) else (np.nan, np.nan)
    # With nothing else to mistake for it, every detection is right.
    precision = _share(right, found) if not present.all() or not cautious else np.nan
    false = _share(found - right, float(decisions.durations_s[said].sum()) / 3600)
    shown = curve[np.unique(np.linspace(0, len(curve) - 1, _CURVE_POINTS).astype(int))] if len(curve) else curve
    return ClassScore(*counts, precision, _share(right, annotated), average, false, threshold, *there, shown)


def curve_rows(classes: Sequence[ClassScore]) -> Iterator[tuple[Any, ...]]:
    return ((own.label, *point) for own in classes for point in own.curve.round(4).tolist())


def _share(part: float, whole: float) -> float:
    return part / whole if whole else np.nan


def _cell(value: float, form: str) -> str:
    return "-" if np.isnan(value) else format(value, form)


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else round(value, 4)
