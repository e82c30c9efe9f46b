"""Both methods on a two-site corpus, as the mean of both directions and three seeds; clean, and with noise added.

The paper's figures are those of its rule, as published. The others are through the daemon's decision.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from bioprof_model.audio import SAMPLE_RATE, synthetic
from clips import find, load, load_all
from running import TRAIN, output

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data-root", type=Path, required=True)
parser.add_argument("--encoder", required=True)
parser.add_argument("--noise", type=Path, nargs="+", required=True, help="folders of noise that training never uses")
options = parser.parse_args()

scratch, results, rng = tempfile.TemporaryDirectory(), defaultdict(list), np.random.default_rng(0)
work, noises = Path(scratch.name), load_all(*options.noise)
for path in find(options.data_root / "S2"):
    (noisy := work / path.relative_to(options.data_root).with_suffix(".wav")).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(noisy, synthetic.mix(load(path), noises[rng.integers(len(noises))], 5), SAMPLE_RATE, "FLOAT")


def metrics(out, *flags):
    output(*TRAIN, *flags, "--encoder", options.encoder, "--out", out, "--force")
    (row,) = csv.DictReader((out / "reports/metrics.csv").read_text().splitlines())
    return [float(row[key]) for key in ("ACC_subset_mean", "ACC_k", "ACC_u_subset_mean", "AUROC")]


for method in ("paper", "robust"):
    for name in ("s1s2", "s2s1"):
        for seed in (26, 27, 28):
            flags = "--scenario", name, "--data-root", options.data_root, "--method", method, "--seed", seed
            results[method, name].append(figures := metrics(work / "bundle", *flags))
            results[method, "both"].append(figures)
            if name == "s1s2":
                flags = "--eval-only", "--bundle", work / "bundle", "--data", work / "S2"
                results[method, "s1s2 at 5 dB"].append(metrics(work / "noisy", *flags))

print(f"{'':22} balanced   known unknown   AUROC")
for key, rows in sorted(results.items()):
    print(f"{' '.join(key):22} " + "".join(f"{100 * value:8.1f}" for value in np.mean(rows, 0)))
