"""Training on recorder audio, and testing on other recordings through the daemon at its default thresholds.

`--data` holds mediterranean/{a,b}/ with species.txt, and boobook/. The unit is a species in a file. Each half is heard
once, and replayed for each bundle.
"""

import argparse
import csv
import json
import os
import random
import re
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from running import DAEMON, TRAIN, output, seconds
from soundscapes import BIOPROF, PLACES

SEEDS = range(3)


class Bench:
    def __init__(self, work, encoder):
        self._work, self._encoder, self._numbers, self._states = work, ("--encoder", encoder), count(), {}

    def new_folder(self):
        (folder := self._work / str(next(self._numbers))).mkdir()
        return folder

    def train(self, folder):
        output(*TRAIN, "--data", folder, *self._encoder, "--out", bundle := self.new_folder())
        return "--bundle", bundle

    def train_on(self, half, rows, files):
        """On these `files` of a half, with these `rows` as their labels.csv."""
        folder = self.new_folder()
        for name in files:
            (folder / name).symlink_to(half / name)
        with (folder / "labels.csv").open("w") as table:
            writer = csv.DictWriter(table, ("file", "start_s", "end_s", "label"))
            writer.writeheader()
            writer.writerows(row for row in rows if row["file"] in files)
        return self.train(folder)

    def events(self, folder, *model):
        """(file's name, species or class or `unknown`)"""
        is_new = (key := (folder, model[0])) not in self._states
        state = self._states.setdefault(key, self.new_folder())
        flags = "--state-dir", state, "--config", os.devnull, *self._encoder, *model
        output(*((*DAEMON, "--once", "--watch", folder) if is_new else (*BIOPROF, "reanalyse")), *flags)
        with closing(sqlite3.connect(state / "bioprof.sqlite")) as store:
            rows = store.execute("SELECT file, coalesce(scientific_name, name) FROM event_rows WHERE shown").fetchall()
        return {(Path(file).name, name) for file, name in rows}


def figures(truth, found):
    """F1, precision and recall, in percent."""
    right = 100 * len(truth & found)
    return 2 * right / (len(truth) + len(found)), right / max(1, len(found)), right / len(truth)


def mediterranean(bench, data, is_birdnet, quick):
    species, results = set((data / "species.txt").read_text().splitlines()), defaultdict(list)
    tables = {half: list(csv.DictReader((data / half / "labels.csv").read_text().splitlines())) for half in "ab"}
    others = sorted({row["label"] for rows in tables.values() for row in rows} - species)
    for source, target in ("ab", "ba"):
        rows, files = tables[source], {path.name for path in (data / source).glob("*.ogg")}
        tested = {path.name for path in (data / target).glob("*.ogg")}

        def holding(labels, half):
            return {row["file"] for row in tables[half] if row["label"] in labels}

        def score(title, *model, target=target):
            found = {own for own in bench.events(data / target, *model) if own[1] in species}
            truth = {(row["file"], row["label"]) for row in tables[target] if row["label"] in species}
            results[f"{title}: F1, precision, recall"].append(figures(truth, found))

        def train(rows, files, source=source):
            return bench.train_on(data / source, rows, files)

        own = [row for row in rows if row["label"] in species]
        score(f"All marks, {source} to {target}", *train(rows, files))
        if quick:
            continue
        score("Marks of the 16 alone", *train(own, files))
        if is_birdnet:
            score("Untrained, with --at", "--at", PLACES["mediterranean"])
        for seed in SEEDS:
            rng = random.Random(seed)
            two = {file for name in sorted(species) for file in rng.sample(sorted(holding({name}, source)), 2)}
            if is_birdnet:
                score("2 clips a class", *train(own, two))
            score("A third of all marks removed", *train([row for row in rows if rng.random() > 1 / 3], files))
            withheld = set(rng.sample(others, len(others) // 3))
            relabelled = [row if row["label"] in species else row | {"label": "unknown"} for row in rows]
            new = holding(withheld, target)
            groups = new, new & holding(species, target), tested - holding(others, target)
            for title, table in (("labelled unknown", relabelled), ("as classes", rows)):
                events = bench.events(data / target, *train(table, files - holding(withheld, source)))
                shares = [100 * np.mean([(file, "unknown") in events for file in group]) for group in groups]
                results[f"Withheld species, the rest {title}: flagged, under a known bird, falsely"].append(shares)
    for title, values in results.items():
        print(title, *np.mean(values, 0).round(1), flush=True)


def boobook(bench, data, name):
    """Each site is held out in turn. The unit is a window of which its tables or its folder say something."""

    def site(path):
        return re.sub(r"_\d.*", "", path.name)

    totals = np.zeros(3)
    for held in sorted(set(map(site, data.glob("*/*")))):
        source, target = bench.new_folder(), bench.new_folder()
        for path in data.glob("*/*"):
            side = name if path.parent.name == "positive" else "negative"
            (home := (target if site(path) == held else source) / side).mkdir(exist_ok=True)
            (home / path.name).symlink_to(path)
        flags = *bench.train(source), "--json", "--config", os.devnull, "--out", bench.new_folder()
        (own,) = json.loads(output(*BIOPROF, "evaluate", target, *flags))["classes"]
        totals += own["right"], own["detections"], own["annotated"]
    print(f"boobook, as '{name}': precision, recall", *(100 * totals[0] / totals[1:]).round(1), flush=True)


def speed(bench, data, encoder):
    """With an empty cache of embeddings, beside one pass of the daemon over the same audio."""
    env = os.environ | {"BIOPROF_CACHE_DIR": str(bench.new_folder())}
    bundle = bench.train(data / "a")
    listen = *DAEMON, "--once", "--watch", data, "--config", os.devnull, *bundle
    pass_s = [seconds(*listen, "--state-dir", bench.new_folder(), env=env) for _ in range(2)][1]
    train_s = seconds(*TRAIN, "--data", data, "--encoder", encoder, "--out", bench.new_folder(), env=env)
    print(f"Training on both halves takes {train_s:.1f} s, or {train_s / pass_s:.1f} passes of {pass_s:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--encoder", default="birdnet")
    parser.add_argument(
        "parts", nargs="*", help="of first-row, mediterranean, boobook and speed (default: the last three)"
    )
    options = parser.parse_args()
    parts, root = options.parts or ("mediterranean", "boobook", "speed"), options.data.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        own_bench, birdnet = Bench(Path(scratch), options.encoder), options.encoder.startswith("birdnet")
        if "mediterranean" in parts or "first-row" in parts:
            mediterranean(own_bench, root / "mediterranean", birdnet, "first-row" in parts)
        for label in ("positive", "Ninox boobook") if "boobook" in parts else ():
            boobook(own_bench, root / "boobook", label)
        if "speed" in parts:
            speed(own_bench, root / "mediterranean", options.encoder)
