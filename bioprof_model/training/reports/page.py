"""report.html: what the trainer found, for an ecologist."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bioprof_model.labels import BACKGROUND
from bioprof_model.training.data.corpus import LabelledFile
from bioprof_model.training.reports.results import Results
from bioprof_model.training.reports.scores import UNTOLD, Scores
from bioprof_model.training.reports.tables import known_classes, unknown_classes

_BINS, _CURVE_POINTS, _SUSPECTS = 36, 200, 15
_FEW_RECORDINGS, _WEAK = 10, 0.75


def write_page(
    path: Path,
    facts: dict[str, str],
    scores: Scores | None,
    methods: dict[str, Results] | None = None,
    held_out: Results | None = None,
    files: Sequence[LabelledFile] = (),
    account: Sequence[str] = (),
) -> None:
    """The first of `methods` is the bundle's own. `held_out` has cross-validated scores of `files`."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["percent"] = lambda share: UNTOLD if np.isnan(share) else f"{100 * share:.0f}%"
    pages.filters["number"] = lambda value, digits: "-" if np.isnan(value) else f"{value:.{digits}f}"
    parts: dict[str, Any] = {"facts": facts, "scores": scores, "account": account}
    if methods and len((results := next(iter(methods.values()))).names):
        told = {name: own for name, own in methods.items() if own.can_tell}
        parts |= {
            "methods": methods,
            "results": results,
            "known": known_classes(results),
            "unknown": unknown_classes(results),
            "histogram": _histogram(results),
            "curves": {name: _curves(own) for name, own in told.items() if 0 < own.scored.known.mean() < 1},
            "suspects": _suspects(held_out or results),
            "advice": list(_advice(held_out or results, files)),
        }
    path.write_text(pages.get_template("report.html").render(parts), encoding="utf-8")


def _histogram(results: Results) -> dict[str, Any]:
    margins, known = (results.scored.knownness - results.thresholds).clip(-20, 20), results.scored.known
    edges = np.histogram_bin_edges(np.append(margins, 0), _BINS)
    shares = {
        side: np.histogram(margins[rows], edges)[0] / max(1, rows.sum())
        for side, rows in (("known", known), ("unknown", ~known))
    }
    top = max(share.max() for share in shares.values())
    return {
        "bars": {side: (share / top).tolist() for side, share in shares.items()},
        "ticks": edges[:: _BINS // 4].tolist(),
        "threshold": -edges[0] / (edges[-1] - edges[0]),
    }


def _curves(results: Results) -> list[str]:
    """SVG points of the ROC and OSCR curves, in a box of 100."""
    false, *heights = results.scored.curve()
    keep = np.unique(np.linspace(0, len(false) - 1, _CURVE_POINTS).astype(int))
    return [" ".join(f"{100 * false[n]:.1f},{100 - 100 * height[n]:.1f}" for n in keep) for height in heights]


def _suspects(results: Results) -> list[tuple[str, float, str, str, float]]:
    """The clips most confidently taken for a class that isn't their label."""
    scored = results.scored
    rows = np.flatnonzero(results.accepted & ~scored.named)
    return [
        (
            results.files[n],
            results.offsets_s[n],
            results.names[n],
            results.classes[scored.predicted[n]],
            scored.knownness[n],
        )
        for n in rows[np.argsort(-scored.knownness[rows])][:_SUSPECTS]
    ]


def _advice(results: Results, files: Sequence[LabelledFile]) -> Iterator[str]:
    outcomes = results.outcomes(True)
    for row in sorted((own for own in known_classes(results) if own["accuracy"] >= 0), key=lambda row: row["accuracy"]):
        if row["accuracy"] >= _WEAK:
            break
        others = outcomes[row["label"]].copy()
        others[results.classes.index(row["label"])] = 0
        start = f"{row['label']} is detected in {row['accuracy']:.0%} of its clips"
        if others.argmax() == len(results.classes):
            yield f"{start}; most misses are called unknown. Record more of it, near and far, and each kind of call."
        else:
            rival = results.classes[int(others.argmax())]
            yield f"{start}, and often taken for {rival}. Check the labels of both, and record each one alone."
    heard = {(mark.label, file.recording) for file in files for mark in file.marks if mark.present and mark.label}
    recordings = Counter(label for label, _ in heard if label in results.classes)
    if few := [f"{label} ({count})" for label, count in sorted(recordings.items()) if count < _FEW_RECORDINGS]:
        yield f"These come from few recordings: {', '.join(few)}. Record them on new days and at new places."
    for row in unknown_classes(results):
        if row["rejected"] < 0.5:
            yield f"{row['label']} often passes for {row['mistaken_for']}. If it lives here, make it a class."
    if not all(file.is_clip for file in files):
        return
    if files and len({label for label, _ in heard} - {*results.classes}) < 4:
        yield "Add clips of at least four other sounds of your site under unknown/. They set the threshold."
    if BACKGROUND not in results.classes:
        yield "Add a class called background: 20 or more clips of your own recorders when nothing is calling."
