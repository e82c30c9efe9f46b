"""Labelled windows through `decide`, so that every reported figure is the daemon's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioprof_model.bundle import Bundle
from bioprof_model.decision import Stretch, decide
from bioprof_model.encoders import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.examples import ABSENT, PRESENT, REJECTED, Labelled
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected
from bioprof_model.support.arrays import Bools, Floats, Ints
from bioprof_model.training.methods.robust import Fit

LOWEST_SCORE = 0.01
"""Curves go down to this."""
_CHUNK = 512


@dataclass(frozen=True)
class Decisions:
    """One row a window. The first four arrays have a column for each class."""

    classes: Sequence[str]
    present: Bools
    absent: Bools
    detected: Bools
    """For the class `background`, that is the verdict background."""
    logits: Floats
    """Also under the threshold; minus infinity under `LOWEST_SCORE`."""
    outliers: NDArray[np.str_]
    """A label of the window that is no class, if it has one."""
    is_familiar: Bools
    """Whether it is known to hold nothing but classes."""
    flagged: Bools
    """Whether an unknown was reported."""
    nearest: Ints
    knownness: Floats
    thresholds: Floats
    files: Ints
    offsets_s: Floats
    durations_s: Floats
    recordings: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Bools | Ints) -> "Decisions":
        return Decisions(self.classes, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    @classmethod
    def join(cls, parts: Iterable["Decisions"]) -> "Decisions":
        if not (held := list(parts)):
            raise BioprofError("no mark lies in audio that could be read; check the times in the tables")
        return cls(held[0].classes, *(np.concatenate([getattr(own, f.name) for own in held]) for f in fields(cls)[1:]))

    def by_file(self) -> "Decisions":
        """One row a file: a class counts if it is anywhere in it."""
        order = np.argsort(self.files, kind="stable")
        rows, starts = self[order], np.unique(self.files[order], return_index=True)[1]
        most: dict[str, Any] = {
            name: np.maximum.reduceat(getattr(rows, name), starts) for name in ("present", "detected", "logits")
        }
        absent = np.minimum.reduceat(rows.absent, starts)
        return replace(rows[starts], **most, absent=absent, durations_s=np.add.reduceat(rows.durations_s, starts))


def decided(windows: Labelled, model: Model, classes: Sequence[str], expected: Expected | None = None) -> Decisions:
    starts = range(0, len(windows), _CHUNK)
    chunks = (windows[np.arange(first, min(first + _CHUNK, len(windows)))] for first in starts)
    lenient = replace(model, min_score=LOWEST_SCORE, thresholds={})
    return Decisions.join(_decided(chunk, model, lenient, classes, expected) for chunk in chunks)


def decided_by_file(
    parts: Iterable[Labelled], model: Model, classes: Sequence[str], expected: Sequence[Expected | None]
) -> Decisions:
    """`expected` has each file's species."""
    return Decisions.join(
        decided(part[np.array([expected[place] is own for place in part.files])], model, classes, own)
        for part in parts
        for own in dict.fromkeys(expected[place] for place in part.files)
    )


def decided_held_out(parts: Iterable[Labelled], bundle: Bundle, fit: Fit, encoder: Encoder) -> Decisions:
    """Each window is decided by `bundle` with the detectors that never met its recording in place of its own."""
    models = {fold: Model(encoder, replace(bundle, rule=trial)) for fold, trial in fit.trials.items()}
    found = []
    for part in parts:
        folds = fit.folds.of(part)
        folds[~np.isin(folds, list(models))] = min(models)
        found += [decided(part[folds == fold], models[fold], bundle.labels) for fold in np.unique(folds)]
    decisions = Decisions.join(found)
    return decisions[np.lexsort((decisions.offsets_s, decisions.files))]


def _decided(
    windows: Labelled, model: Model, lenient: Model, classes: Sequence[str], expected: Expected | None
) -> Decisions:
    @cache
    def column(label: str) -> int:
        """A bundle's classes come first among `classes`. -1 is a spare column, for species that aren't."""
        return classes.index(label) if label in classes else next(iter(model.classes_called(label)), -1)

    stretches, records = [Stretch(windows.heard, None, expected, windows.context)], windows.heard.records
    verdicts, shape = decide(stretches, model), (len(windows), len(classes) + 1)
    detected, logits = np.zeros(shape, bool), np.full(shape, -np.inf)
    for row, (verdict, lower) in enumerate(zip(verdicts, decide(stretches, lenient), strict=True)):
        for found in (*lower.detections, *verdict.detections):
            logits[row, column(found.label)] = found.knownness
        detected[row, [column(found.label) for found in verdict.detections]] = True
        detected[row, column(BACKGROUND)] = verdict.kind == "background"
    marks, others = windows.marks_of(classes), windows.others(classes)
    named_first = np.column_stack([windows.holds(others), np.ones(len(windows), bool)]).argmax(1)
    present = (marks == PRESENT).any(1)
    return Decisions(
        classes,
        present,
        ((marks == ABSENT).all(1) | (marks == REJECTED).any(1)) & ~present,
        detected[:, :-1],
        logits[:, :-1],
        np.array([*others, ""])[named_first],
        (windows.with_labels(others).marks == ABSENT).all((1, 2)),
        np.array([bool(verdict.unknowns) for verdict in verdicts]),
        np.array([max(0, column(verdict.nearest)) for verdict in verdicts]),
        np.array([verdict.knownness for verdict in verdicts]),
        np.array([verdict.threshold for verdict in verdicts]),
        windows.files,
        records["offset_s"].copy(),
        records["duration_s"].copy(),
        windows.recordings,
    )
