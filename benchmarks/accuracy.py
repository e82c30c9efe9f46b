"""Both methods on a two-site corpus, as the mean of both directions and three seeds; clean, and with noise added.

The paper's figures are those of its rule, as published. The others are through the daemon's decision.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from bioprof_model.audio import SAMPLE_RATE, synthetic
from bioprof_model.encoders import open_encoder
from bioprof_model.examples import Examples
from bioprof_model.openset.metrics import Scored, evaluate
from bioprof_model.training import extras, published
from bioprof_model.training.assemble import assemble
from bioprof_model.training.decided import decided
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import fit_paper, fit_robust
from clips import load, load_all

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data-root", type=Path, required=True)
parser.add_argument("--encoder", required=True)
parser.add_argument("--noise", type=Path, nargs="+", required=True, help="folders of noise that training never uses")
options = parser.parse_args()

embedder = Embedder(open_encoder(options.encoder))
noises = load_all(*options.noise)
results, scratch = defaultdict(list), tempfile.TemporaryDirectory()
for name, scenario in published.SCENARIOS.items():
    source, target = scenario.read_source(options.data_root), scenario.read_target(options.data_root)
    classes = sorted({clip.label for clip in source if clip.known})
    plain, test = embedder.embed(source), embedder.embed(target)
    everything = Examples.join([plain, extras.altered_copies(embedder, source, plain)])
    tests = {"clean": (test, target)}
    if scenario.target == "S2":
        rng, noisy = np.random.default_rng(0), []
        for number, clip in enumerate(target):
            noisy.append(replace(clip, path=Path(scratch.name) / f"{number}.wav"))
            mixed = synthetic.mix(load(clip.path), noises[rng.integers(len(noises))], 5)
            soundfile.write(noisy[-1].path, mixed, SAMPLE_RATE, "FLOAT")
        tests["5 dB"] = embedder.embed(noisy), noisy
    for seed in (26, 27, 28):
        paper = fit_paper(plain, classes, published.split(source, seed)[plain.clips], seed)
        robust = assemble(
            fit_robust(everything, classes, seed), classes, source, plain, embedder, None, {"method": "robust"}
        )
        for condition, (examples, clips) in tests.items():
            for method, rule, scored in (
                ("paper", paper.rule, Scored(*paper.rule(examples.embeddings), examples.labels(classes))),
                ("robust", robust.rule, decided(robust, examples, clips, embedder)),
            ):
                metrics = evaluate(scored, rule.threshold)
                row = [metrics[key] for key in ("ACC_subset_mean", "ACC_k", "ACC_u_subset_mean", "AUROC")]
                results[method, name, condition].append(row)
                results[method, "both", condition] += [row] if condition == "clean" else []

print(f"{'':22} balanced   known unknown   AUROC")
for key, rows in sorted(results.items()):
    if rows:
        print(f"{' '.join(key):22} " + "".join(f"{100 * value:8.1f}" for value in np.mean(rows, 0)))
