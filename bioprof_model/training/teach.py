"""Teaching a model more, without the audio that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, salience
from bioprof_model.audio.windows import Window
from bioprof_model.bundle import Bundle
from bioprof_model.decision.species import NO_SPECIES, classifier_of, context_logits, own_logits, with_range
from bioprof_model.encoders import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.examples import ABSENT, MADE_UP, PRESENT, UNSAID, Examples, Labelled
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import BACKGROUND, UNKNOWN
from bioprof_model.model import MIN_SCORE, Model
from bioprof_model.openset.cues import Space
from bioprof_model.runtimes.base import Encoded
from bioprof_model.species.expected import Expected
from bioprof_model.support.arrays import Bools, Floats, logit
from bioprof_model.training import SEED, assemble
from bioprof_model.training.data import labelling
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import MIN_RECORDINGS, LabelledFile
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.methods.robust import MIN_WINDOWS, has_enough_outliers
from bioprof_model.training.reports.decided import Decisions, decided_by_file, decided_held_out

_COPIES = 4
_HARM_SHARE, _HARM_WINDOWS = 0.25, 4
"""A class is clearly harmed if it loses this much recall or precision, through this many more mistakes."""


@dataclass(frozen=True)
class Lesson:
    bundle: Bundle
    classes: list[dict[str, Any]]
    """For each class: its `label`; whether that name `is_new` to the model; its numbers of `new` clips and `rejected`
    ones; the share of its held-out windows that were detected `before` and `after`, or None if there are too few to
    tell; and its `counts` of right, missed and false then and now."""
    unknown: dict[str, float | None]
    """The share of held-out unknown windows in which no class was detected, `before` and `after`."""
    too_few: list[str]


def teach(
    model: Model, files: Sequence[LabelledFile], expected: Sequence[Expected | None], embedder: Embedder
) -> Lesson:
    """Train on what the model's bundle remembers, and on `files`, each of which has its `expected` species."""
    base = model.bundle
    old = list(base.labels if base else ())
    files = assemble.respelt(files, model, old, quietly=True)
    plain = labelling.sample_of(lambda: labelling.windows_of(embedder, files), np.random.default_rng(SEED))
    marks = [mark for file in files for mark in file.marks]
    new, rare = assemble.choose_classes(plain, sorted({own.label for own in marks if own.known} - {*old}), model)
    too_few, classes = [label for label, count in rare.items() if count], sorted({*old, *new})
    if too_few and not any(mark.label in (*classes, UNKNOWN) for mark in marks):
        raise BioprofError(
            f"'{too_few[0]}' has {rare[too_few[0]]} clips, and a new class needs {MIN_WINDOWS}; label more"
        )
    if not set(classes) - {BACKGROUND}:
        raise BioprofError("there is no sound to learn yet; give a group a name on the review page first")
    plain = plain[plain.holds(too_few).sum(1) == 0]  # they may be the very sound of another new class

    species = assemble.species_of(classes, model)
    seasonal = np.array([species[label] for label in new if species[label] >= 0 and model.ranges], int)
    lesson = _in_season(
        Labelled.join([plain, *labelling.altered_copies(embedder, files, plain, _COPIES)]), expected, seasonal
    )
    memory = _without_same_sounds(memory_of(base, model.encoder), plain, classes, old) if base else None
    is_familiar = bool(memory and has_enough_outliers(memory, classes))
    made_up = labelling.made_up(embedder, files, plain, not is_familiar)
    kept = [_doubting(memory, new, species, model.encoder)] if memory else []
    windows = Labelled.join([*kept, _doubting(lesson, classes, species, model.encoder), made_up])

    # The base has seen what it remembers, so those windows are judged by cross-validation before the lesson too.
    before, folds = [], None
    if memory:
        again, fit = assemble.train_detectors(Labelled.join([memory, made_up]), old, model)
        before, folds = [decided_held_out([memory[~memory.varied]], again, fit, model.encoder)], fit.folds
    real = windows[~windows.varied]
    before.append(
        decided_by_file([replace(real, context=_unshifted(real))[real.files >= 0]], model, [*old, *new], expected)
    )
    taught, fit = assemble.train_detectors(windows, classes, model, SEED, folds)
    assemble.check_on_own_audio(taught, windows, replace(model, ranges=None, min_score=None, thresholds={}))
    after = decided_held_out([real], taught, fit, model.encoder)

    calibration = replace(fit.detectors.calibration, follows_range=np.isin(taught.species, seasonal))
    taught = replace(taught, rule=replace(fit.detectors, calibration=calibration))
    clips = [Clip(file.path, file.marks[0].label) for file in files if not file.heard]
    facts = {"taught_from": model.id, "taught_clips": len(files)}
    taught = assemble.with_precision(taught, fit.margins, embedder, clips, base.ranges if base else None, **facts)
    rows = [
        {
            "label": label,
            "is_new": label in new and species[label] < 0,
            "new": sum(own.label == label and own.present for own in marks),
        }
        | {"rejected": sum(own.label == label and not own.present for own in marks)}
        | _change(label, before, after)
        for label in classes
    ]
    return Lesson(taught, rows, {"before": _rejected(before), "after": _rejected([after])}, too_few)


def harm(row: dict[str, Any]) -> str | None:
    """In words, if the lesson clearly harms the class of this row of `Lesson.classes`."""
    (right, missed, false), (right_now, missed_now, false_now) = row["counts"]
    if row["label"] == BACKGROUND or not right:
        return None
    changes = {
        "recall": (right / (right + missed), right_now / max(1, right_now + missed_now), missed_now),
        "precision": (right / (right + false), right_now / max(1, right_now + false_now), false_now),
    }
    for name, (before, after, mistakes) in changes.items():
        if before - after >= _HARM_SHARE and mistakes * (before - after) / (1 - after) >= _HARM_WINDOWS:
            return f"{row['label']} ({name} falls from {before:.0%} to {after:.0%})"
    return None


def memory_of(bundle: Bundle, encoder: Encoder) -> Labelled:
    """A bundle that judges whole windows remembers no views, so each is taken to be like the whole."""
    if isinstance(bundle.memory, Labelled):
        return bundle.memory
    own: Examples = bundle.memory[bundle.memory.names != MADE_UP]
    count, views, labels = len(own), len(encoder.views_s), np.unique(own.names)
    embeddings = own.embeddings.astype(np.float32)
    plain: Floats = np.full((count, encoder.species), 2 * NO_SPECIES)
    if classifier := encoder.classifier:
        plain = embeddings @ classifier[0].T + classifier[1]
    logits = np.broadcast_to(plain[:, None, None], (count, 2, views, encoder.species))
    track = np.tile(2 * salience.CALLING * own.calling[:, None], salience.STEPS)
    encoded = Encoded(embeddings[:, None].repeat(1 + views, 1), logits, own.profiles, track)
    heard = HeardWindows.of(encoder, [Window(np.zeros(0), SAMPLE_RATE)] * count, encoded)
    context = np.concatenate([context_logits(heard[[row]], None) for row in range(count)])
    marks = (
        np.where(own.names[:, None] == np.append(labels, ""), PRESENT, ABSENT).astype(np.int8)[:, None].repeat(views, 1)
    )
    rest = own.recordings, own.recordings, own.varied, ~own.is_background, 1 - own.varied / 2, np.full(count, -1)
    return Labelled(tuple(labels.tolist()), heard, context, marks, *rest)


def _without_same_sounds(memory: Labelled, plain: Labelled, classes: Sequence[str], old: Sequence[str]) -> Labelled:
    """Forget the outliers and unmarked windows that are a newly named sound, which would otherwise deny it.

    Such a window is nearer to that class's clips than to anything from another recording, and as near as they are to
    each other. If a third of an outlier label's windows are, the whole label goes.
    """
    real = memory[~memory.varied]
    wholes = np.concatenate([own.heard.embeddings[:, 0] for own in (real, plain)])
    directions = Space.fit(wholes)(wholes) / wholes.shape[1] ** 0.5
    remembered, fresh = directions[: len(real)], directions[len(real) :]
    is_candidate = ~real.holds(old).any(1)
    others = np.where(
        real.recordings[is_candidate, None] == real.recordings, -1, remembered[is_candidate] @ remembered.T
    )
    is_same: Bools = np.zeros(len(real), bool)
    for label, rows in zip(classes, plain.holds(classes).T, strict=True):
        if rows.any() and label != BACKGROUND:
            among = fresh[rows] @ fresh[rows].T
            is_apart = plain.recordings[rows, None] != plain.recordings[rows]
            usual = np.quantile(np.where(is_apart, among, -1).max(1), 0.25) if is_apart.any() else 0.8
            nearest = (remembered[is_candidate] @ fresh[rows].T).max(1)
            is_same[is_candidate] |= (nearest > others.max(1, initial=-1)) & (nearest >= usual)
    outliers = [label for label in real.others(old) if label != UNKNOWN]
    gone = [
        label
        for label, rows in zip(outliers, real.holds(outliers).T, strict=True)
        if 3 * is_same[rows].sum() >= max(1, rows.sum())
    ]
    gone = [label for label in gone if label not in classes]
    is_same &= ~real.holds([label for label in outliers if label in classes]).any(1)
    is_gone = np.isin(memory.stretches, real.stretches[is_same]) | memory.holds(gone).any(1)
    return memory[~is_gone | memory.holds(old).any(1)]


def _doubting(windows: Labelled, classes: Sequence[str], species: dict[str, int], encoder: Encoder) -> Labelled:
    """Nobody looked for these species in these windows, so where the encoder hears one, it isn't called absent."""
    windows = windows.with_labels(sorted({*windows.labels, *classes}))
    numbers = np.array([species[label] if label in classes else -1 for label in windows.labels] + [-1])
    classifier = classifier_of(encoder, numbers, windows.heard.layout.dimensions)
    starts = own_logits(windows.heard, windows.context, np.ones(windows.marks.shape[:2], bool), numbers, classifier)
    is_heard = (starts >= logit(MIN_SCORE)).any(1, keepdims=True)
    return replace(windows, marks=np.where(is_heard & (windows.marks == ABSENT), UNSAID, windows.marks).astype(np.int8))


def _in_season(windows: Labelled, expected: Sequence[Expected | None], species: np.ndarray) -> Labelled:
    context = windows.context.copy()
    for row, place in enumerate(windows.files):
        if own := expected[place]:
            context[row] = with_range(windows.heard[[row]], context[[row]], own, species)[0]
    return replace(windows, context=context)


def _unshifted(windows: Labelled) -> np.ndarray:
    """The context of clips that are each one window, without `_in_season`."""
    return np.concatenate([context_logits(windows.heard[[row]], None) for row in range(len(windows))])


def _change(label: str, before: Sequence[Decisions], after: Decisions) -> dict[str, Any]:
    def counts(parts: Sequence[Decisions]) -> list[int]:
        """Right, missed and false."""
        totals = np.zeros(3, int)
        for own in (own for own in parts if label in own.classes):
            present, absent, found = (
                side[:, own.classes.index(label)] for side in (own.present, own.absent, own.detected)
            )
            totals += (present & found).sum(), (present & ~found).sum(), (absent & found).sum()
        return totals.tolist()

    both = counts(before), counts([after])
    can_tell = len(set(after.recordings[after.present[:, after.classes.index(label)]])) >= MIN_RECORDINGS
    shares = [round(right / max(1, right + missed), 3) if can_tell else None for right, missed, _ in both]
    return {"before": shares[0], "after": shares[1], "counts": both}


def _rejected(parts: Sequence[Decisions]) -> float | None:
    rows = [own[(own.outliers != "") & ~own.present.any(1)] for own in parts]
    named = np.concatenate([own.detected[:, np.array(own.classes) != BACKGROUND].any(1) for own in rows])
    return round(float(1 - named.mean()), 3) if len(named) >= MIN_WINDOWS else None
