"""The reports as tables: the paper's nine, and precision and recall."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.labels import BACKGROUND
from bioprof_model.openset.detectors import CLASS_CUES, NOVELTY_CUES, Detectors
from bioprof_model.openset.rule import Rule
from bioprof_model.support.files import printable
from bioprof_model.support.tables import write_csv
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import LabelledFile
from bioprof_model.training.reports.results import Results
from bioprof_model.training.reports.scores import Scores, curve_rows


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)


def write_scores(folder: Path, scores: Scores) -> None:
    rows = [own.as_row() for own in scores.classes]
    write_table(folder / "precision_recall.csv", list(rows[0] if rows else ["label"]), map(dict.values, rows))
    write_table(folder / "curves.csv", ("label", "threshold", "precision", "recall"), curve_rows(scores.classes))


def manifest_of_clips(clips: Sequence[Clip], splits: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    for clip, split in zip(clips, splits, strict=True):
        yield printable(clip.path), clip.label, split, clip.known, clip.recording, *(clip.span_s or ("", ""))


def manifest_of_files(
    files: Sequence[LabelledFile], classes: Sequence[str], is_test: bool
) -> Iterator[tuple[Any, ...]]:
    """A row for each clip and mark, and one for each recording that has no mark."""
    splits = ("test_unknown", "test_known") if is_test else ("oe", "train_known")
    for file in files:
        for mark in file.marks:
            label, known = mark.label if mark.present else f"-{mark.label}", mark.present and mark.label in classes
            split = splits[known] if mark.present and mark.label else "unused" if mark.present else "negative"
            times = (mark.start_s, mark.end_s) if mark.end_s < np.inf else file.span_s or ("", "")
            yield printable(file.path), label, split, known, file.recording, *times
        if not file.marks:
            yield printable(file.path), BACKGROUND, "negative", False, file.recording, "", ""


def _fusion_terms(rule: Detectors | Rule) -> list[tuple[Any, ...]]:
    if isinstance(rule, Rule):
        fusion = rule.fusion
        terms = zip(rule.cues, fusion.weights, fusion.mean, fusion.deviation, strict=True)
        return [*terms, ("bias", *fusion.bias, "", "")]
    own = rule.calibration
    groups = {"species ": own.class_weights[own.species >= 0], "": own.class_weights[own.species < 0]}
    named = [(start, CLASS_CUES, weights[0]) for start, weights in groups.items() if len(weights)]
    return [
        (start + cue, weight, "", "")
        for start, cues, weights in (*named, ("unknown ", NOVELTY_CUES, own.novelty_weights))
        for cue, weight in zip((*cues, "bias"), weights, strict=True)
    ]


def write_reports(
    folder: Path,
    rule: Detectors | Rule,
    manifest: Iterable[tuple[Any, ...]],
    validation: Results | None,
    test: Results | None,
) -> None:
    """The summaries describe the test rows, or the validation rows where there are none."""
    final = test or validation
    assert final is not None
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "manifest.csv", ("path", "label", "split", "known", "recording", "start_s", "end_s"), manifest)
    tau = rule.threshold if isinstance(rule, Rule) else np.median(rule.calibration.thresholds)
    write_table(folder / "metrics.csv", (*final.metrics, "tau"), [(*final.metrics.values(), tau)])
    write_table(folder / "fusion_params.csv", ("cue", "weight", "mean", "std"), _fusion_terms(rule))
    header = ("path", "offset_s", "label", "known", "nearest", "knownness", "accepted", "predicted")
    for name, results in (("val", validation), ("test", test)):
        write_table(folder / f"{name}_predictions.csv", header, _predictions(results) if results else [])
    for name, rows in (("known", known_classes(final)), ("unknown", unknown_classes(final))):
        write_table(folder / f"{name}_class_report.csv", list(rows[0] if rows else ["label"]), map(dict.values, rows))
    for name, known in (("known_confusion_matrix", True), ("unknown_to_known_matrix", False)):
        counts = ((label, *row) for label, row in final.outcomes(known).items())
        write_table(folder / f"{name}.csv", ("label", *final.classes, "unknown"), counts)


def known_classes(results: Results) -> list[dict[str, Any]]:
    rows, scored = [], results.scored
    for name, counts in results.outcomes(True).items():
        label = results.classes.index(name)
        claimed = int((results.accepted & (scored.predicted == label)).sum())
        shares = {
            "accuracy": counts[label] / counts.sum(),
            "rejected": counts[-1] / counts.sum(),
            "closed_set_accuracy": scored.named[scored.labels == label].mean(),
            "precision": counts[label] / claimed if claimed else np.nan,
        }
        shares = dict.fromkeys(shares, np.nan) if name in results.untold else shares
        rows.append({"label": name, "n": int(counts.sum())} | shares)
    return rows


def unknown_classes(results: Results) -> list[dict[str, Any]]:
    return [
        {
            "label": name,
            "n": int(counts.sum()),
            "rejected": counts[-1] / counts.sum(),
            "mistaken_for": results.classes[int(counts[:-1].argmax())] if counts[:-1].any() else "",
        }
        for name, counts in results.outcomes(False).items()
    ]


def _predictions(results: Results) -> Iterator[Iterable[Any]]:
    scored, nearest = results.scored, np.array(results.classes)[results.scored.predicted]
    said = np.where(results.accepted, nearest, "unknown")
    columns = (results.names, scored.known, nearest, scored.knownness, results.accepted, said)
    return zip(results.files, results.offsets_s, *(column.tolist() for column in columns), strict=True)
