"""The two training methods, from examples to a calibrated rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bioprof_model.arrays import Bools, Floats, Ints
from bioprof_model.errors import BioprofError
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.openset.cues import GEOMETRY_CUES, PAPER_CUES, Judge, Space, Spread
from bioprof_model.openset.head import BATCH, Recipe, train
from bioprof_model.openset.metrics import Scored
from bioprof_model.openset.rule import Rule, calibrate
from bioprof_model.training.extras import MADE_UP
from bioprof_model.training.folds import FOLDS, assign_folds

Item = TypeVar("Item")
Function = TypeVar("Function")

MIN_WINDOWS = 5
PAPER = Recipe()
ROBUST = Recipe(rate=1e-3, epochs=30, start_at_means=True)
_MAX_ROWS = 30_000
_MIN_STEPS, _MAX_STEPS = 40, 300


@dataclass(frozen=True)
class Fit:
    rule: Rule
    memory: Examples
    rows: Ints
    """The unaltered examples that were held out for calibration."""
    held_out: Scored
    """Their scores."""
    trials: Sequence[tuple[Judge, Ints, Ints]]
    """Each judge that scored some of those, the classes that it knew, and which of `rows` it scored."""


def one_thread(function: Function) -> Function:
    """BLAS rounds differently with each number of threads, and a seed must give one bundle."""
    return threadpool_limits.wrap(1, "blas")(function)


def check_enough(examples: Examples, classes: list[str]) -> None:
    if not set(classes) - {BACKGROUND}:
        raise BioprofError("there is no known class to learn; put clips in known/<label>/")
    for name in classes:
        if (count := int((~examples.varied & (examples.names == name)).sum())) < MIN_WINDOWS:
            raise BioprofError(f"class '{name}' has {count} clips and needs {MIN_WINDOWS}; add clips or remove it")


def paper_shortfall(splits: NDArray[np.str_]) -> str | None:
    """Why the published splits can't be trained on, if they can't."""
    if "oe" not in splits or "val_unknown" not in splits:
        return "--method paper needs a label with at least 3 clips in unknown/; add some, or use --method robust"
    if "val_known" not in splits:
        return "--method paper needs a known class with at least 6 clips; add some, or use --method robust"
    return None


@one_thread
def fit_paper(
    examples: Examples, classes: list[str], splits: NDArray[np.str_], seed: int, recipe: Recipe = PAPER
) -> Fit:
    """As published. `splits` names each row's."""
    rng, labels, z = np.random.default_rng(seed), examples.labels(classes), examples.embeddings
    taught, checked = splits == "train_known", splits == "val_known"
    exposed = (splits == "oe") & (recipe.outlier_energy + recipe.outlier_uniform + recipe.outlier_distance > 0)
    checked_z, checked_labels = z[checked], labels[checked]
    head = train(
        z[taught],
        labels[taught],
        z[exposed],
        recipe,
        rng,
        merit=lambda head: float((head.logits(checked_z).argmax(1) == checked_labels).mean()),
        track=partial(_progress, title="training as published"),
    )
    judge, rows = Judge(head), np.flatnonzero(checked | (splits == "val_unknown"))
    fusion, threshold, scored = calibrate(*judge(z[rows], PAPER_CUES), labels[rows])
    memory = _remember(examples, taught | (splits == "oe"), rng)
    return Fit(
        Rule(judge, PAPER_CUES, fusion, threshold),
        memory,
        rows,
        scored,
        [(judge, np.arange(len(classes)), np.arange(len(rows)))],
    )


@one_thread
def fit_robust(examples: Examples, classes: list[str], seed: int) -> Fit:
    """Calibrate on scores from heads that never met the recording, or the unknown label; then train on everything."""
    rng = np.random.default_rng(seed)
    source_rows = examples.sample(_MAX_ROWS, rng)
    examples = examples[source_rows]
    labels, folds = examples.labels(classes), assign_folds(examples, rng)
    space = Space.fit(examples.embeddings)
    z = space(examples.embeddings).astype(np.float32)

    def judge_from(rows: Bools) -> tuple[Judge, Examples, Ints]:
        """Also returns what it remembers, and which classes it knows."""
        present = np.unique(labels[rows & examples.known])
        own = np.where(examples.known, np.searchsorted(present, labels), labels)
        known, outliers = rows & examples.known, rows & ~examples.known
        steps = int(np.clip((known & ~examples.varied).sum() // BATCH, _MIN_STEPS, _MAX_STEPS))
        head = train(z[known], own[known], z[outliers], ROBUST, rng, steps=steps)
        memory = _remember(examples, rows, rng)
        remembered = memory.labels([classes[label] for label in present])
        return Judge(head, space, Spread.fit(z[rows], own[rows]), memory.embeddings, remembered), memory, present

    # Without real unknowns, known classes stand in for them. A head's logits change in kind when it loses a class,
    # and there is nothing real to measure a gap to, so fewer cues are used.
    real = ~examples.known & (examples.names != MADE_UP)
    species = [label for label, name in enumerate(classes) if name != BACKGROUND]
    stand_ins = [] if real.any() or len(species) < 2 else [species[k::FOLDS] for k in range(min(FOLDS, len(species)))]
    cues = PAPER_CUES + GEOMETRY_CUES if real.any() else ("proto_distance", "mahalanobis", "class_cosine", "neighbours")
    trials = [(folds == fold, False) for fold in np.unique(folds)] + [(np.isin(labels, out), True) for out in stand_ins]

    parts: list[tuple[Floats, Ints, Ints, Ints]] = []
    judges: list[tuple[Judge, Ints]] = []
    for held, as_unknown in _progress(trials, "cross-validating"):
        judge, _, present = judge_from(~held)
        judges.append((judge, present))
        rows = np.flatnonzero(held & (examples.known | (not stand_ins)))
        values, predicted = judge(examples.embeddings[rows], cues)
        parts.append((values, present[predicted], -1 - labels[rows] if as_unknown else labels[rows], rows))
    values, predicted, truth, rows = map(np.concatenate, zip(*parts, strict=True))
    fusion, threshold, scored = calibrate(values, predicted, truth)
    judge, memory, _ = judge_from(np.ones(len(examples), bool))
    plain = ~examples.varied[rows]
    owners = np.repeat(np.arange(len(parts)), [len(part[3]) for part in parts])[plain]
    scored_by = [(*own, np.flatnonzero(owners == number)) for number, own in enumerate(judges)]
    return Fit(Rule(judge, cues, fusion, threshold), memory, source_rows[rows[plain]], scored[plain], scored_by)


def _remember(examples: Examples, rows: Bools, rng: np.random.Generator) -> Examples:
    """A capped sample of `rows`, as it will be after saving and loading."""
    light = replace(examples, embeddings=examples.embeddings[:, :0])[rows]
    limit = int(np.clip(60 * len(np.unique(light.names)), 2_000, 8_000))
    return Examples.unpack(*examples[np.flatnonzero(rows)[light.sample(limit, rng)]].pack())


def _progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    return tqdm(items, title, leave=False, mininterval=1)
