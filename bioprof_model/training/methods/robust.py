"""The default method, from labelled windows to detectors. All weights and thresholds come from held-out recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bioprof_model.audio import profile
from bioprof_model.decision.classes import explaining, has_trace, may_name, sounds
from bioprof_model.decision.species import NO_SPECIES, classifier_of, own_logits
from bioprof_model.decision.views import Views
from bioprof_model.encoders import Encoder
from bioprof_model.examples import ABSENT, MADE_UP, PRESENT, REJECTED, UNSAID, Labelled
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import MIN_SCORE
from bioprof_model.openset.cues import Space
from bioprof_model.openset.detectors import (
    CLASS_CUES,
    NOVELTY_CUES,
    Calibration,
    Detectors,
    Likeness,
    Projection,
    blended,
)
from bioprof_model.openset.gate import Gate, fit_gate
from bioprof_model.openset.logistic import Evidence, fit_logistic
from bioprof_model.openset.metrics import Scored
from bioprof_model.support.arrays import Bools, Floats, Ints, logit, sigmoid, unit
from bioprof_model.training import one_thread
from bioprof_model.training.data.labelling import thinned
from bioprof_model.training.methods.folds import FOLDS, Folds

MIN_WINDOWS = 5
"""For a class that the encoder's own classifier doesn't have."""
_PENALTY_SPECIES, _PENALTY_OTHER = 0.05, 0.1
_PENALTY_SPECIES_CUES, _PENALTY_NOVELTY = 30, 50
_MARKED_SHARE = 0.8
"""Of the calls in annotated audio, as far as the detectors assume."""
_REJECTION_WEIGHT = 3
_REMEMBERED, _REMEMBERED_A_LABEL = 1500, 40
"""Windows that are kept for teaching, and half of the views kept as neighbours: the first, or the second a label."""
_ENOUGH_OUTLIERS, _ENOUGH_OUTLIER_RECORDINGS = 40, 8
_FALSE_UNKNOWNS = 0.07
"""The share of familiar held-out windows that may be flagged. New recordings then have about a tenth flagged."""
_MIN_FAMILIAR, _FEW_WINDOWS = 15, 3
_NEVER = 1e6
_CHUNK = 1024
_STEPS = np.arange(-6, 8, 0.05)
_USUAL_THRESHOLD = logit(MIN_SCORE) - 0.5
"""Logits are fitted through a soft maximum over views, which lies that much over the best view's."""


@dataclass(frozen=True)
class Fit:
    detectors: Detectors
    gate: Gate
    memory: Labelled
    folds: Folds
    trials: dict[int, Detectors]
    """By fold: detectors that never met it, with the final weights and thresholds."""
    held_out: Floats
    """[windows, classes]: the logits that those gave to the windows."""
    truth: Bools

    @property
    def margins(self) -> Scored:
        """Each window's best logit less its threshold, against its class or -1."""
        margins = (self.held_out - self.detectors.calibration.thresholds).clip(min=-20)
        labels = np.where(self.truth.any(1), np.where(self.truth, margins, -np.inf).argmax(1), -1)
        return Scored(margins.max(1), margins.argmax(1), labels)


class _HeldOut(NamedTuple):
    """Cues about windows, from models that never met them."""

    rows: Ints
    class_cues: Floats
    novelty_cues: Floats
    left_out: Bools
    """[rows, classes]: those that the model didn't have. Their windows stand in for unknown sounds."""


def has_enough_outliers(windows: Labelled, classes: Sequence[str]) -> bool:
    """If not, classes that are left out in turn, and made-up calls, stand in for them."""
    rows = windows.holds([label for label in windows.others(classes) if label != MADE_UP]).any(1) & ~windows.varied
    return rows.sum() >= _ENOUGH_OUTLIERS and len(set(windows.recordings[rows])) >= _ENOUGH_OUTLIER_RECORDINGS


@one_thread
def gate_of(windows: Labelled) -> Gate:
    """From the windows that are steady or nearly so. A faint altered copy would teach that noise is a sound."""
    is_empty, profiles = windows.is_empty, windows.heard.records["profile"]
    is_fit = is_empty | windows.holds([MADE_UP])[:, 0] | (~windows.varied & windows.holds(windows.others(())).any(1))
    rows = profile.is_steady(profiles, slack_db=3) & is_fit
    return fit_gate(windows.heard[rows].embeddings[:, 0], profiles[rows], is_empty[rows])


@one_thread
def fit_robust(
    windows: Labelled, classes: Sequence[str], species: Ints, encoder: Encoder, seed: int, earlier: Folds | None = None
) -> Fit:
    """`species` has each class's number in the encoder's own classifier, or -1. `earlier` folds are kept to."""
    rng = np.random.default_rng(seed)
    task, folds = _Task(windows, classes, species, encoder, rng), Folds.assign(windows, classes, rng, earlier)
    fold_of, none = folds.of(windows), np.zeros(len(classes), bool)
    trials = [(fold_of == fold, none) for fold in np.unique(fold_of)]
    named = np.flatnonzero(task.holds.any(0) & (np.array(classes) != BACKGROUND))
    if len(named) > 1 and not (task.is_annotated and has_enough_outliers(windows, classes)):
        groups = [np.isin(np.arange(len(classes)), named[turn::FOLDS]) for turn in range(min(FOLDS, len(named)))]
        trials += [(task.holds[:, group].any(1), group) for group in groups]

    models, parts = [], []
    for held, left_out in tqdm(trials, "cross-validating", leave=False, mininterval=1):
        models.append(model := task.learn(~held))
        parts += [
            task.cues(*model, rows, left_out) for rows in np.array_split(np.flatnonzero(held), 1 + held.sum() // _CHUNK)
        ]
    held_out, gate = _HeldOut(*map(np.concatenate, zip(*parts, strict=True))), gate_of(windows)
    calibration, logits = task.calibrate(held_out, gate)
    real = ~held_out.left_out.any(1) & (~windows.varied[held_out.rows] | ~task.holds[held_out.rows].any(1))
    return Fit(
        Detectors(*task.learn(np.ones(len(windows), bool)), calibration),
        gate,
        Labelled.unpack(*task.memory.pack()),
        folds,
        {int(fold): Detectors(*model, calibration) for fold, model in zip(np.unique(fold_of), models, strict=False)},
        logits[real].max(1),
        task.holds[held_out.rows[real]],
    )


class _Task:
    """The windows as arrays. Those by view are [windows, views], or [windows, views, classes]."""

    def __init__(
        self,
        windows: Labelled,
        classes: Sequence[str],
        species: Ints,
        encoder: Encoder,
        rng: np.random.Generator,
    ) -> None:
        self._windows, self._species, self._views = windows, species, Views(windows.heard, encoder)
        self.is_annotated = bool(windows.from_clip[~windows.varied].mean() < 0.5)
        """Whether they are mostly from whole recordings, which show what a site's ordinary faint sounds are."""
        self._is_background = np.array(classes) == BACKGROUND
        marks, others = windows.marks_of(classes), windows.marks_of(windows.others(classes))
        # Steady background needs no detector, and one that knew it would explain away the faint calls in it.
        marks = np.where(
            (marks == PRESENT) & self._is_background & ~self._views.stands_out[:, None, None], UNSAID, marks
        )
        self._present, self._rejected = marks == PRESENT, marks == REJECTED
        self._absent = (marks == ABSENT) | self._rejected
        self._outlier = (others == PRESENT).any(2)
        self._familiar = (others == ABSENT).all(2) & (windows.marks[:, :, -1] == ABSENT)
        self.holds: Bools = self._present.any(1)
        self._weights = windows.weights[:, None] * np.where(self._rejected.any(1), _REJECTION_WEIGHT, 1)

        chunks = [slice(first, first + _CHUNK) for first in range(0, len(windows), _CHUNK)]
        self._classifier = classifier_of(encoder, species, windows.heard.layout.dimensions)
        heard = ((windows.heard[rows], windows.context[rows], self._views.own[rows]) for rows in chunks)
        self._starts = np.concatenate([own_logits(*own, species, self._classifier) for own in heard], dtype=np.float32)
        some = windows.heard[:: 1 + len(windows) // 4000].embeddings
        self._space = Space.fit(some.reshape(-1, some.shape[2]))
        self._directions = np.concatenate([blended(self._space, windows.heard[rows].embeddings) for rows in chunks])
        limit = max(_REMEMBERED, _REMEMBERED_A_LABEL * len(windows.labels))
        self.memory = thinned(windows, None, limit, rng)
        # The views of a clip are much alike, so its clearest stands for all.
        clearest = (self._views.salience + 99 * np.isin(windows.marks, (PRESENT, REJECTED)).any(2)).argmax(
            1, keepdims=True
        )
        self._is_kept = (np.arange(len(encoder.views_s)) == clearest) | ~(windows.from_clip | windows.varied)[:, None]
        numbered = replace(windows, files=np.arange(len(windows)))
        chosen = thinned(numbered, None, round(2 * limit / self._is_kept.sum(1).mean()), rng).files
        self._is_kept |= self._rejected.any(2)
        self._is_kept &= np.isin(numbered.files, chosen)[:, None]

        real = self.holds & ~windows.varied[:, None]
        self._calls = (species >= 0) | (2 * (real & self._views.stands_out[:, None]).sum(0) >= real.sum(0))
        self._may_name = may_name(windows.heard, self._views, species, self._calls)

    def learn(self, rows: Bools) -> tuple[Projection, Likeness]:
        directions, labels = self._directions[rows], self._windows.marks[rows] == PRESENT
        flat = directions.reshape(-1, directions.shape[2])
        projection = Projection.fit(self._space, flat, labels.reshape(len(flat), -1))
        projected = projection.of(directions)
        views = projection.evened(projected)
        present = np.dstack([self._present[rows], self._outlier[rows]])
        absent = np.dstack([self._absent[rows], self._familiar[rows]])
        weights = np.column_stack([self._weights[rows], self._windows.weights[rows]])
        starts = np.dstack([self._starts[rows], np.full(views.shape[:2], NO_SPECIES)])
        is_rejected = np.pad(self._rejected[rows].any(1), ((0, 0), (0, 1)))
        corrections = fit_logistic(
            views,
            Evidence(present, weights),
            Evidence(absent, weights),
            np.where(np.append(self._species, -1) >= 0, _PENALTY_SPECIES, _PENALTY_OTHER),
            offsets=starts,
            marked_share=np.where(is_rejected, 1, _MARKED_SHARE),
        )
        audible = present & self._views.sounding[rows, :, None]
        audible |= present & ~audible.any(1, keepdims=True)
        spheres = unit(np.tensordot(audible[:, :, :-1].astype(views.dtype), views, ((0, 1), (0, 1)))).T
        members = np.dstack(
            [audible[:, :, :-1], absent[:, :, :-1], self._rejected[rows], audible[:, :, -1], absent[:, :, -1]]
        )
        kept = self._is_kept[rows] & members.any(2)
        parts = corrections.astype(np.float32), spheres, projected[kept].astype(np.float16), members[kept]
        return projection, Likeness(*parts)

    def cues(self, projection: Projection, likeness: Likeness, rows: Ints, left_out: Bools) -> _HeldOut:
        cues = likeness.cues(projection, projection.of(self._directions[rows]), self._starts[rows])
        return _HeldOut(rows, *cues, np.tile(left_out, (len(rows), 1)))

    def calibrate(self, held: _HeldOut, gate: Gate) -> tuple[Calibration, Floats]:
        """Also returns the held-out logits."""
        rows, stands_in = held.rows, np.asarray(held.left_out.any(1))
        may = self._may_name[rows] & ~held.left_out[:, None]
        present = self._present[rows] & may & ~stands_in[:, None, None]
        absent = self._absent[rows] & may & ~self.holds[rows, None]
        weights = self._weights[rows] * np.where(stands_in, 0.5, 1)[:, None]
        # A window counts as its class wherever that is named in it, as it does for whoever reads the results.
        present = may & present.any(1, keepdims=True)

        class_weights = np.zeros((len(self._species), len(CLASS_CUES) + 1))
        for group in (self._species >= 0, self._species < 0):
            evidence = present[:, :, group], absent[:, :, group], weights[:, group]
            class_weights[group] = _class_weights(
                held.class_cues[:, :, group], *evidence, bool((self._species[group] >= 0).any())
            )
        unset, no_range = np.zeros(len(class_weights)), np.zeros_like(self._calls)
        facts = self._species, self._classifier, no_range, self._calls
        calibration = Calibration(*facts, class_weights, unset, unset, np.zeros(len(NOVELTY_CUES) + 1), np.zeros(4))
        logits = np.where(may, calibration.fuse(held.class_cues, held.novelty_cues)[0], -np.inf)
        sides = [(np.where(side, logits, -np.inf).max(1), weights * side.any(1)) for side in (present, absent)]
        real_absences = (absent.any(1) & ~self._windows.varied[rows, None] & ~self._windows.is_empty[rows, None]).sum(0)
        thresholds = _thresholds(
            sides[0],
            sides[1],
            self._species >= 0,
            real_absences < _ENOUGH_OUTLIERS,
            _MARKED_SHARE if self.is_annotated else 1,
        )
        # Hiss sounds much like rain to a detector that has only met clips, so there rain has to be as clear as usual.
        usual = [
            np.median(own[each > 0]) if each.any() else -_NEVER
            for own, each in zip(*(side.T for side in sides[0]), strict=True)
        ]
        steady = np.where(self.is_annotated | (self._species >= 0), -_NEVER, usual)
        calibration = replace(calibration, thresholds=thresholds, steady_thresholds=steady)
        return self._with_novelty(calibration, held, logits >= thresholds, gate), logits

    def _with_novelty(self, calibration: Calibration, held: _HeldOut, passed: Bools, gate: Gate) -> Calibration:
        rows, views, windows = held.rows, self._views, self._windows
        audible = views.sounding[rows] & sounds(windows.heard, views, gate)[1][rows, None]
        sounding = audible | (self.is_annotated & has_trace(windows.heard, views)[rows])
        is_unknown = self._outlier[rows].any(1) | held.left_out.any(1)
        is_rare = self.holds[~windows.varied].sum(0) < _FEW_WINDOWS  # held out, such a class is all but unknown
        is_familiar = self._familiar[rows].all(1) & ~is_unknown & ~self.holds[rows][:, is_rare].any(1)
        is_real = ~windows.varied[rows]
        shares = [
            own / max(own.sum(), 1e-9) * min(len(rows), 200) / 2
            for own in (is_unknown * windows.weights[rows], is_familiar * windows.weights[rows])
        ]
        centre = held.novelty_cues.mean((0, 1))
        features = np.dstack([held.novelty_cues - centre, np.ones(sounding.shape)])
        expected = np.array([[cue == "unfamiliar"] for cue in (*NOVELTY_CUES, "bias")], float)
        lowest = np.array([[0]] * len(NOVELTY_CUES) + [[-np.inf]])
        sides = [Evidence(sounding[..., None], own[:, None]) for own in shares]
        weights = fit_logistic(features, sides[0], sides[1], _PENALTY_NOVELTY, expected=expected, lowest=lowest)[:, 0]
        novelty = np.where(sounding, features @ weights, -np.inf)
        weights[-1] -= centre @ weights[:-1]

        passed, lively = passed & ~self._is_background, (passed & self._is_background).any(2)
        left = np.where(passed.any((1, 2))[:, None], views.left_over(explaining(passed, calibration), rows), True)
        alone, anywhere = np.where(left & audible & ~lively, novelty, -np.inf).max(1), novelty.max(1)
        # A clip's bird that is missed had better be called unknown than nothing, so that isn't counted as false.
        alone[is_familiar & windows.from_clip[rows] & ~passed.any((1, 2))] = -np.inf
        counts = is_unknown * windows.weights[rows], is_familiar * is_real * windows.weights[rows]
        low, high = _novelty_thresholds(alone, anywhere, counts[0], counts[1], 1 if self.is_annotated else 3)
        thresholds = np.array([low, low, high, high] if self.is_annotated else [-_NEVER, low, high, _NEVER])
        return replace(calibration, novelty_weights=weights, novelty_thresholds=thresholds)


def _class_weights(cues: Floats, present: Bools, absent: Bools, weights: Floats, is_species: bool) -> Floats:
    """One set for all these classes. With little evidence, a species keeps the encoder's logit and its correction."""
    given = {"own_logit": 1, "correction": 0.7 if is_species else 1, "unlike_rejected": _REJECTION_WEIGHT}
    expected = np.array([given.get(cue, 0) for cue in (*CLASS_CUES, "bias")], float)
    if not present.any():
        return expected
    # With the cues taken from a typical example's, the penalty on the bias keeps that example's logit as it is.
    centre, said = cues[present].mean(0), np.asarray((present | absent).any(1))
    start = np.append(expected[:-1], centre @ expected[:-1])
    # Of the many absences that are plain from the start, a sample serves.
    step = 1 + said.sum() // 100_000
    is_plain = said & ~present.any(1) & ((cues[..., 0] + cues[..., 1]).max(1) < NO_SPECIES)
    said &= ~is_plain | (np.arange(len(said)) % step == 0)[:, None]
    counts = (weights * np.where(is_plain, step, 1))[said][:, None]

    def by_pair(values: np.ndarray) -> np.ndarray:
        return np.atleast_3d(values.swapaxes(1, 2)[said])

    features = by_pair(cues) - centre
    found = fit_logistic(
        np.dstack([features, np.ones(features.shape[:2])]),
        Evidence(by_pair(present), counts),
        Evidence(by_pair(absent), counts),
        np.array([[_PENALTY_SPECIES_CUES if is_species else 1.0]] * len(CLASS_CUES) + [[1 if is_species else 0.01]]),
        expected=start[:, None],
        lowest=np.array([[_REJECTION_WEIGHT * (cue == "unlike_rejected")] for cue in CLASS_CUES] + [[-np.inf]]),
    )[:, 0]
    return np.append(found[:-1], found[-1] - centre @ found[:-1])


def _thresholds(
    present: tuple[Floats, Floats],
    absent: tuple[Floats, Floats],
    is_species: Bools,
    is_untried: Bools,
    marked_share: float,
) -> Floats:
    """For the best F1. Each class's is drawn towards that of all, and that towards the default for species.

    `present` and `absent` are each the [windows, classes] logits and their weights. A class that is no species is kept
    close to its own examples, the more so if it `is_untried` against other real sounds. Under a `marked_share` of 1,
    some false detections are doubted.
    """

    def passing(logits: Floats, weights: Floats) -> Floats:
        """[steps, classes], with each logit blurred a little so that no single window decides."""
        edges = np.concatenate([[-np.inf], _STEPS[1:], [np.inf]])
        columns = zip(logits.T, weights.T, strict=True)
        counts = np.array(
            [np.histogram(own[own > _STEPS[0]], edges, weights=each[own > _STEPS[0]])[0] for own, each in columns]
        )
        return sigmoid((_STEPS - _STEPS[:, None]) / 0.3) @ counts.T

    hits, false, total = passing(*present), passing(*absent), present[1].sum()
    best_f1 = (2 * hits.sum(1) / (total + hits.sum(1) + false.sum(1) + 1e-9)).max()
    gains = hits - marked_share * max(best_f1, 2 * MIN_SCORE) / 2 * (hits + false)
    thresholds = np.empty(len(is_species))
    for group in (is_species, ~is_species):
        shared = _STEPS[np.argmax(gains[:, group].sum(1) - (_STEPS - _USUAL_THRESHOLD) ** 2)]
        thresholds[group] = _STEPS[np.argmax(gains[:, group] - 2 * (_STEPS[:, None] - shared) ** 2, axis=0)]
    for number in np.flatnonzero(~is_species & present[1].any(0)):
        thresholds[number] = max(
            thresholds[number],
            np.quantile(present[0][present[1][:, number] > 0, number], 0.05) - (1 if is_untried[number] else 2),
        )
    return thresholds.round(2)


def _novelty_thresholds(
    alone: Floats, anywhere: Floats, unknown: Floats, familiar: Floats, cost: float
) -> tuple[float, float]:
    """For a sound by itself, as low as the `familiar` windows allow; beside a detection, where it pays at this `cost`
    of a false one. `unknown` and `familiar` are the windows' weights."""
    if (familiar > 0).sum() < _MIN_FAMILIAR:
        return -_NEVER, _NEVER
    steps = np.concatenate([[-_NEVER], _STEPS, [_NEVER]])
    unknown, familiar = (own / max(own.sum(), 1e-9) for own in (unknown, familiar))
    found, false = ((anywhere >= steps[:, None]) @ own for own in (unknown, familiar))
    high = steps[::-1][np.argmax(np.where(false <= _FALSE_UNKNOWNS, found - cost * false, -np.inf)[::-1])]
    return steps[np.argmax(((alone >= steps[:, None]) | (anywhere >= high)) @ familiar <= _FALSE_UNKNOWNS)], high
