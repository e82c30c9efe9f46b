"""The paper's scenarios, splits, results and ablations. Each ablation changes one thing in `--method paper`."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bioprof_model.examples import Examples
from bioprof_model.openset.cues import PAPER_CUES
from bioprof_model.openset.metrics import Scored, evaluate
from bioprof_model.openset.rule import calibrate, choose_threshold, class_thresholds
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import LabelledFile
from bioprof_model.training.methods.paper import PAPER, PaperFit, fit_paper
from bioprof_model.training.reports.results import Results
from bioprof_model.training.reports.tables import write_table

KNOWN = ("AMCR", "AMRO", "BLJA", "ECMC", "ECMK", "ENGE", "FFCR", "RNFL")
SPLITS = ("train_known", "val_known", "oe", "val_unknown", "test_known", "test_unknown")
METRICS = ("ACC_k", "ACC_u_subset_mean", "ACC_subset_mean", "AUROC", "FPR@95TPR", "OSCR")
_RECIPES = {
    "without OE": replace(PAPER, outlier_energy=0, outlier_uniform=0, outlier_distance=0),
    "without prototype spheres": replace(PAPER, margin=0, sphere=0, radius=0, outlier_distance=0),
    "OE energy weight 0.1": replace(PAPER, outlier_energy=0.1),
}
_Rows = Iterator[tuple[str, dict[str, float]]]


@dataclass(frozen=True)
class Scenario:
    source: str
    target: str
    target_unknowns: tuple[str, ...]
    counts: tuple[int, ...]
    """In the order of `SPLITS`."""
    results: tuple[float, ...]
    """In the order of `METRICS`."""

    def of_source(self, files: list[LabelledFile]) -> list[LabelledFile]:
        return _only(files, KNOWN, known=True)

    def of_target(self, files: list[LabelledFile]) -> list[LabelledFile]:
        return _only(_only(files, KNOWN, known=True), self.target_unknowns, known=False)

    def compare(self, path: Path, counts: Counter[str], paper: Results | None, show: bool) -> None:
        """Write a run's `--method paper` beside the published figures."""
        rows: list[tuple[str, float, float]] = [
            (name, counts[name], count) for name, count in zip(SPLITS, self.counts, strict=True)
        ]
        same_corpus = all(ours == theirs for _, ours, theirs in rows)
        for name, value in zip(METRICS, self.results, strict=True):
            rows.append((name, round(paper.metrics[name], 4) if paper else np.nan, value))
        write_table(path, ("measure", "this_run", "published"), rows)
        if show or same_corpus:
            for row in [("--method paper", "this run", "published"), *rows]:
                print("{:<18} {:>9} {:>9}".format(*row))
        print(f"The split counts {'match' if same_corpus else 'differ from'} the paper's; see reports/{path.name}.")


SCENARIOS = {
    "s1s2": Scenario(
        "S1",
        "S2",
        ("BAWW", "BCCH", "BUBP", "EAPH", "RBNU"),
        (13_137, 1_461, 3_266, 1_306, 26_710, 4_079),
        (0.7598, 0.7985, 0.7791, 0.8540, 0.7053, 0.8081),
    ),
    "s2s1": Scenario(
        "S2",
        "S1",
        ("DDCC", "DGBR", "DOWO", "EGSK", "NOCA", "RCCR", "SREN", "WBNU"),
        (24_039, 2_670, 2_039, 816, 14_598, 6_533),
        (0.8107, 0.7186, 0.7646, 0.8582, 0.6734, 0.8229),
    ),
}


def split(clips: list[Clip], seed: int) -> NDArray[np.str_]:
    """Each source clip's split as published: files are shuffled, whichever recording they come from."""
    splits = np.full(len(clips), "unused", "U16")
    members: dict[tuple[bool, str], list[int]] = {}
    for number, clip in enumerate(clips):
        members.setdefault((clip.known, clip.label), []).append(number)
    sides = (True, 0, {"train_known": 0.9, "val_known": 0.1}), (False, 20_000, {"oe": 0.5, "val_unknown": 0.2})
    for known, offset, shares in sides:
        for place, key in enumerate(sorted(key for key in members if key[0] == known)):
            numbers, start = members[key], 0
            random.Random(seed + offset + place).shuffle(numbers)
            for name, share in shares.items():
                count = round(share * len(numbers))
                splits[numbers[start : start + count]] = name
                start += count
    return splits


def _only(files: list[LabelledFile], labels: tuple[str, ...], known: bool) -> list[LabelledFile]:
    """Keep to the paper's labels on one side, if the corpus has them all."""
    if not set(labels) <= {mark.label for file in files for mark in file.marks if mark.known == known}:
        return files
    return [file for file in files if all(mark.known != known or mark.label in labels for mark in file.marks)]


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
        held_out, held_out_predicted = full.rule.cue_scorer(source.embeddings[full.rows], PAPER_CUES)
        cues, predicted = full.rule.cue_scorer(test.embeddings, PAPER_CUES)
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
