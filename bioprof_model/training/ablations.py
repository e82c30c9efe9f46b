"""The paper's three groups of ablations. Each changes one thing in `--method paper`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bioprof_model.examples import Examples
from bioprof_model.openset.cues import PAPER_CUES
from bioprof_model.openset.metrics import Scored, evaluate
from bioprof_model.openset.rule import calibrate
from bioprof_model.openset.threshold import choose_threshold, class_thresholds
from bioprof_model.training.paper import PAPER, PaperFit, fit_paper
from bioprof_model.training.reports import write_table

_RECIPES = {
    "without OE": replace(PAPER, outlier_energy=0, outlier_uniform=0, outlier_distance=0),
    "without prototype spheres": replace(PAPER, margin=0, sphere=0, radius=0, outlier_distance=0),
    "OE energy weight 0.1": replace(PAPER, outlier_energy=0.1),
}
_Rows = Iterator[tuple[str, dict[str, float]]]


def write_ablations(
    folder: Path,
    full: PaperFit,
    source: Examples,
    classes: list[str],
    splits: NDArray[np.str_],
    test: Examples,
    seed: int,
) -> None:
    truth = test.labels(classes)

    def training() -> _Rows:
        fits = {name: fit_paper(source, classes, splits, seed, recipe) for name, recipe in _RECIPES.items()}
        for name, fit in ({"full": full} | fits).items():
            yield name, evaluate(Scored(*fit.rule(test.embeddings), truth), fit.rule.threshold)

    def cue_sets() -> _Rows:
        held_out, held_out_predicted = full.rule.judge(source.embeddings[full.rows], PAPER_CUES)
        cues, predicted = full.rule.judge(test.embeddings, PAPER_CUES)
        for size in range(1, len(PAPER_CUES) + 1):
            for chosen in map(list, combinations(range(len(PAPER_CUES)), size)):
                fusion, threshold, _ = calibrate(held_out[:, chosen], held_out_predicted, full.held_out.labels)
                scored = Scored(fusion(cues[:, chosen]), predicted, truth)
                yield "+".join(PAPER_CUES[n] for n in chosen), evaluate(scored, threshold)

    def thresholds() -> _Rows:
        scored = Scored(*full.rule(test.embeddings), truth)
        for kind, aware in (("plain", False), ("subset-aware", True)):
            yield f"global {kind}", evaluate(scored, choose_threshold(full.held_out, aware))
            by_class = class_thresholds(full.held_out, len(classes), aware)
            yield f"per-class {kind}", evaluate(scored, by_class[scored.predicted])

    for group, results in (("training", training()), ("cues", cue_sets()), ("thresholds", thresholds())):
        rows = list(results)
        values = ((name, *metrics.values()) for name, metrics in rows)
        write_table(folder / f"ablation_{group}.csv", ("variant", *rows[0][1]), values)
