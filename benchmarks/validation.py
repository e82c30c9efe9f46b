"""Whether a validation sample tells the truth, with experts' labels standing in for the reviewer.

`--data` is as for soundscapes.py. A detection is right if the experts marked its species during it. Each seed draws
another sample; a species counts if at least 10 of its detections stay unheard.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from bioprof_daemon.store import events
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import validation
from bioprof_daemon.survey.survey import Filter, Survey
from bioprof_model.support.arrays import logit
from soundscapes import PLACES, analyse


def trial(rows, is_right, answers, rng):
    """Whether the interval holds the true precision; and the unheard over the 90% threshold, right and all."""
    rows = rows._replace(lot=rng.integers(2**32, size=len(rows.seq), dtype=np.uint32))
    heard = np.isin(rows.seq, validation.draw(rows, answers))
    found = validation.estimate(rows, validation.Answers(is_right[heard], rows.knownness[heard], rows.site[heard]))
    kept = ~heard & (rows.knownness >= logit(threshold)) if (threshold := found.threshold(0.9)) else heard & False
    return found.interval[0] <= is_right.mean() <= found.interval[1], is_right[kept].sum(), kept.sum()


def judge(folder, state, answers, seeds):
    marks = defaultdict(list)
    for table in folder.rglob("labels.csv"):
        for row in csv.DictReader(table.read_text().splitlines()):
            marks[row["file"], row["label"]].append((float(row["start_s"]), float(row["end_s"])))

    def is_marked(event):
        spans = marks[Path(event["file"]).name, event["scientific_name"]]
        return any(start < event["offset_s"] + event["duration_s"] and end > event["offset_s"] for start, end in spans)

    with closing(Database(state)) as db:
        survey = Survey(db)
        names = [own["name"] for own in survey.species(Filter()) if own["detections"] >= answers + 10]
        for name in [*names, None]:
            rows = survey.rows(Filter((name,) if name else ()))
            is_right, rng = (
                np.array(list(map(is_marked, events.numbered(db, rows.seq.tolist())))),
                np.random.default_rng(0),
            )
            holds, right, kept = np.array(
                [trial(rows, is_right, answers if name else 100, rng) for _ in range(seeds)]
            ).T
            above = (
                f"{right.sum() / kept.sum():.0%} in the {(kept > 0).mean():.0%} of samples that offer one"
                if kept.any()
                else "none offered"
            )
            print(
                f"  {name or 'all as one, 100 answers'}: {len(rows.seq)} detections, {is_right.mean():.0%} right; ",
                end="",
            )
            print(f"the interval holds in {holds.mean():.0%}; over the 90% threshold, {above}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--encoder", default="birdnet")
    parser.add_argument("--answers", type=int, default=validation.ENOUGH)
    parser.add_argument("--min-score", default="0.05", help="low, so that species have enough (%(default)s)")
    options = parser.parse_args()
    for site in ("sapsucker-woods", "mediterranean"):
        with tempfile.TemporaryDirectory() as scratch:
            flags = "--at", PLACES[site], "--encoder", options.encoder, "--min-score", options.min_score
            analyse(options.data / site, Path(scratch), *flags)
            print(site)
            judge(options.data / site, Path(scratch), options.answers, 300)
