"""report.html: what the trainer found, for an ecologist."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bioprof_model.labels import BACKGROUND
from bioprof_model.training.clip import Clip
from bioprof_model.training.extras import MADE_UP
from bioprof_model.training.reports import known_classes, unknown_classes
from bioprof_model.training.results import Results

_BINS, _CURVE_POINTS, _SUSPECTS = 36, 200, 15
_FEW_RECORDINGS, _WEAK = 10, 0.75


def write_page(
    path: Path, facts: dict[str, str], methods: dict[str, Results], held_out: Results | None, clips: Sequence[Clip]
) -> None:
    """The first of `methods` is the bundle's own. `held_out` has cross-validated scores of `clips`."""
    results = next(iter(methods.values()))
    both_sides = {name: own for name, own in methods.items() if own.scored.known.any() and not own.scored.known.all()}
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["percent"] = lambda share: "n/a" if np.isnan(share) else f"{100 * share:.0f}%"
    page = pages.get_template("report.html").render(
        facts=facts,
        methods=methods,
        results=results,
        known=known_classes(results),
        unknown=unknown_classes(results),
        histogram=_histogram(results),
        curves={name: _curves(own) for name, own in both_sides.items()},
        suspects=_suspects(held_out or results),
        advice=list(_advice(held_out or results, clips)),
    )
    path.write_text(page, encoding="utf-8")


def _histogram(results: Results) -> dict[str, Any]:
    knownness, known = results.scored.knownness, results.scored.known
    edges = np.histogram_bin_edges(np.append(knownness, results.threshold), _BINS)
    shares = {
        side: np.histogram(knownness[rows], edges)[0] / max(1, rows.sum())
        for side, rows in (("known", known), ("unknown", ~known))
    }
    top = max(share.max() for share in shares.values())
    return {
        "bars": {side: (share / top).tolist() for side, share in shares.items()},
        "ticks": edges[:: _BINS // 4].tolist(),
        "threshold": (results.threshold - edges[0]) / (edges[-1] - edges[0]),
    }


def _curves(results: Results) -> list[str]:
    """SVG points of the ROC and OSCR curves, in a box of 100."""
    false, *heights = results.scored.curve()
    keep = np.unique(np.linspace(0, len(false) - 1, _CURVE_POINTS).astype(int))
    return [" ".join(f"{100 * false[n]:.1f},{100 - 100 * height[n]:.1f}" for n in keep) for height in heights]


def _suspects(results: Results) -> list[tuple[str, float, str, str, float]]:
    """The clips most confidently taken for a class that isn't their label."""
    scored = results.scored
    is_real_unknown = ~np.isin(results.names, [*results.classes, MADE_UP])
    rows = np.flatnonzero(results.accepted & ~scored.named & (scored.known | is_real_unknown))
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


def _advice(results: Results, clips: Sequence[Clip]) -> Iterator[str]:
    outcomes = results.outcomes(True)
    for row in sorted(known_classes(results), key=lambda row: row["accuracy"]):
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
    recordings = Counter(label for label, _ in {(clip.label, clip.recording) for clip in clips if clip.known})
    if few := [f"{label} ({count})" for label, count in sorted(recordings.items()) if count < _FEW_RECORDINGS]:
        yield f"These come from few recordings: {', '.join(few)}. Record them on new days and at new places."
    for row in unknown_classes(results):
        if row["rejected"] < 0.5 and row["label"] != MADE_UP and row["label"] not in results.classes:
            yield f"{row['label']} often passes for {row['mistaken_for']}. If it lives here, make it a class."
    if clips and len({clip.label for clip in clips if not clip.known}) < 4:
        yield "Add clips of at least four other sounds of your site under unknown/. They set the threshold."
    if BACKGROUND not in results.classes:
        yield "Add a class called background: 20 or more clips of your own recorders when nothing is calling."
