"""A run's `--method paper` beside the published figures."""

from collections import Counter
from pathlib import Path

import numpy as np

from bioprof_model.training import published
from bioprof_model.training.reports import write_table
from bioprof_model.training.results import Results


def compare(path: Path, scenario: published.Scenario, counts: Counter[str], paper: Results | None, show: bool) -> None:
    rows: list[tuple[str, float, float]] = [
        (name, counts[name], count) for name, count in zip(published.SPLITS, scenario.counts, strict=True)
    ]
    same_corpus = all(ours == theirs for _, ours, theirs in rows)
    for name, value in zip(published.METRICS, scenario.results, strict=True):
        rows.append((name, round(paper.metrics[name], 4) if paper else np.nan, value))
    write_table(path, ("measure", "this_run", "published"), rows)
    if show or same_corpus:
        print("\n".join(f"{a:<18} {b:>9} {c:>9}" for a, b, c in [("--method paper", "this run", "published"), *rows]))
    print(f"The split counts {'match' if same_corpus else 'differ from'} the paper's; see reports/{path.name}.")
