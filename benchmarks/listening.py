"""What a bundle makes of background, faint calls, short tails, mixtures and calls across a window's edge.

`--site` is a site that the bundle wasn't trained on, with known*/<label>/ and unknown*/<label>/.
"""

import argparse
from pathlib import Path

import numpy as np

from bioprof_model import Scorer
from bioprof_model.audio import SAMPLE_RATE as RATE
from bioprof_model.audio import synthetic
from bioprof_model.training.data.corpus import read_corpus
from clips import load, load_all, score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bundle", required=True)
parser.add_argument("--site", type=Path, required=True)
parser.add_argument("--background", type=Path, required=True, help="background clips that the bundle never met")
parser.add_argument("--not-birds", nargs="*", default=["ENGE", "RNFL"], metavar="LABEL")
parser.add_argument("--trials", type=int, default=150)
options = parser.parse_args()

scorer, rng = Scorer.load(options.bundle), np.random.default_rng(0)
clips = [(file.marks[0].label, load(file.path)) for file in read_corpus(options.site).files]
birds = [(label, audio) for label, audio in clips if label not in options.not_birds]
known = [bird for bird in birds if bird[0] in scorer.bundle.labels]
strangers = [bird for bird in birds if bird[0] not in scorer.bundle.labels]
backgrounds = load_all(options.background)


def show(title, hits):
    hits = list(hits)
    print(f"{title:72} {np.mean(hits):6.1%} of {len(hits)}")


def pick(items):
    return items[rng.integers(len(items))]


def events(sounds):
    return (verdict.kind != "background" for verdict in score(scorer, sounds))


def loudest(audio, seconds):
    energy = np.cumsum(np.square(np.diff(audio)), dtype=float)
    start = int((energy[seconds * RATE :] - energy[: -seconds * RATE]).argmax())
    return audio[start : start + seconds * RATE]


def quiet_with(*calls):
    """16 s of background with each (call, start in seconds) 15 dB above it."""
    audio = np.tile(synthetic.at_level(pick(backgrounds), -45), 2)
    for call, start_s in calls:
        audio[int(start_s * RATE) :][: len(call)] += synthetic.at_level(call, -30)
    return audio


show("background that raises an event", events(backgrounds))
show("the same as a 2 s file, looped", events(audio[: 2 * RATE] for audio in backgrounds))
plain = [synthetic.at_level(make(rng), db) for make in (synthetic.hum, synthetic.ambience) for db in range(-70, -35)]
show("made-up hum and quiet that raise an event", events(plain))
faint = (synthetic.mix(pick(backgrounds), audio, 0) for _, audio in birds)
show("birds mixed into background at 0 dB, lost as background", (not event for event in events(faint)))
for name in options.not_birds:
    show(f"{name} lost as background", (not event for event in events(audio for own, audio in clips if own == name)))
show(
    "birds of no known class reported as unknown",
    (v.kind == "unknown" for v in score(scorer, (b[1] for b in strangers))),
)

if known:
    show("one known bird, with a false second detection", (
        verdict.also not in (None, label)
        for verdict, (label, _) in zip(score(scorer, (audio for _, audio in known)), known, strict=True)
    ))  # fmt: skip
    pairs = [(a, pick([b for b in known if b[0] != a[0]])) for a in (pick(known) for _ in range(options.trials))]
    together = [synthetic.mix(a[1], b[1], 0) for a, b in pairs]
    in_turn = [quiet_with((loudest(a[1], 3), 0), (loudest(b[1], 3), 5))[: 8 * RATE] for a, b in pairs]
    for title, sounds in (("at once", together), ("in turn", in_turn)):
        named = [{v.label, v.also} & {a[0], b[0]} for v, (a, b) in zip(score(scorer, sounds), pairs, strict=True)]
        show(f"two known birds {title}: at least one is named", (len(names) > 0 for names in named))
        show(f"two known birds {title}: both are named", (len(names) == 2 for names in named))
    for above_db in (0, 10):
        sounds = (synthetic.mix(a[1], pick(strangers)[1], above_db) for a, _ in pairs)
        show(
            f"a known bird {above_db} dB over an unknown: an unknown is reported",
            (bool(v.unknowns) for v in score(scorer, sounds)),
        )
    for title, start_s, hop_s in (
        ("inside a window", 3, 8),
        ("across an edge", 7, 8),
        ("across an edge, hop 4 s", 7, 4),
    ):
        heard = (
            (a[0], scorer.score_array(quiet_with((loudest(a[1], 2), start_s)), RATE, hop_s=hop_s)) for a, _ in pairs
        )
        show(f"a 2 s call {title} is named", (any(label in (v.label, v.also) for v in vs) for label, vs in heard))
