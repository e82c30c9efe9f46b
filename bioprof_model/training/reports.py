"""The paper's nine report files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.files import printable
from bioprof_model.openset.rule import Rule
from bioprof_model.tables import write_csv
from bioprof_model.training.clip import Clip
from bioprof_model.training.results import Results


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)


def write_reports(
    folder: Path, rule: Rule, manifest: Iterable[tuple[Clip, str]], validation: Results | None, test: Results | None
) -> None:
    """The summaries describe the test rows, or the validation rows where there are none."""
    final = test or validation
    assert final is not None
    folder.mkdir(parents=True, exist_ok=True)
    clips = (
        (printable(clip.path), clip.label, split, clip.known, clip.recording, *(clip.span_s or ("", "")))
        for clip, split in manifest
    )
    write_table(folder / "manifest.csv", ("path", "label", "split", "known", "recording", "start_s", "end_s"), clips)
    write_table(folder / "metrics.csv", (*final.metrics, "tau"), [(*final.metrics.values(), rule.threshold)])
    fusion = rule.fusion
    terms = [
        *zip(rule.cues, fusion.weights, fusion.mean, fusion.deviation, strict=True),
        ("bias", *fusion.bias, "", ""),
    ]
    write_table(folder / "fusion_params.csv", ("cue", "weight", "mean", "std"), terms)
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
        rows.append({
            "label": name,
            "n": int(counts.sum()),
            "accuracy": counts[label] / counts.sum(),
            "rejected": counts[-1] / counts.sum(),
            "closed_set_accuracy": scored.named[scored.labels == label].mean(),
            "precision": counts[label] / claimed if claimed else np.nan,
        })  # fmt: skip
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
