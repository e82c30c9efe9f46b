"""What the trainer embeds besides the clips themselves: altered copies, background, and activation ranges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import WINDOW_S, WINDOW_SAMPLES, profile, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.machine import cores
from bioprof_model.training import augment
from bioprof_model.training.clip import Clip
from bioprof_model.training.clip_audio import by_file
from bioprof_model.training.embedder import Embedder, Job, seeded

MADE_UP = "(made-up calls)"
_MAX_COPIES = 8_000
_FLOORS, _RANGE_CLIPS = 48, 12


def altered_copies(embedder: Embedder, clips: Sequence[Clip], plain: Examples, copies: int | None = None) -> Examples:
    """Half of the copies are cut as short as some label's clips are, so that length says nothing of the label."""
    copies = copies or (8 if len(plain) < 100 else min(4, max(1, _MAX_COPIES // len(plain))))
    lengths = defaultdict(list)
    for clip in clips:
        lengths[clip.label].append(embedder.first_duration_s(clip))
    typical = {max(0.25, round(float(np.median(values)) * 4) / 4) for values in lengths.values()}
    crops = sorted(length for length in typical if length < WINDOW_S - 1)
    jobs = []
    for place, clip in enumerate(clips):
        rng = seeded(key := embedder.key(clip))
        count = copies if rng.random() < _MAX_COPIES / len(plain) or not place else 0
        cuts = [float(rng.choice(crops)) if crops and (n + (copies == 1) * place) % 2 else None for n in range(count)]
        name = f"{key} vary{augment.VERSION}"
        jobs.append([Job(f"{name} {n} {cut}", partial(augment.vary, crop_s=cut)) for n, cut in enumerate(cuts)])
    varied = embedder.run(clips, jobs, "embedding altered copies")
    return varied[np.isin(varied.clips * 1e7 + varied.offsets_s, plain.clips * 1e7 + plain.offsets_s)]


def gate_sounds(embedder: Embedder, clips: Sequence[Clip], plain: Examples) -> Examples:
    """Made-up background, the floors of clips that have clear calls, and steady sounds that aren't background."""
    parts = [
        embedder.invent(BACKGROUND, synthetic.ambience, 24, (-65, -25)),
        embedder.invent(BACKGROUND, synthetic.hum, 12, (-55, -10)),
        embedder.invent("drone", synthetic.drone, 12, (-40, -12)),
    ]
    is_short = np.bincount(plain.clips)[plain.clips] <= 2
    clear = np.unique(plain.clips[is_short & (plain.profiles[:, profile.CONTRAST] > 30)])
    places = sorted(sorted(clear, key=lambda place: embedder.key(clips[place]))[:_FLOORS])
    if chosen := [replace(clips[place], label=BACKGROUND, known=True) for place in places]:
        jobs = [[Job(f"{embedder.key(clip)} between{augment.VERSION}", augment.between_calls)] for clip in chosen]
        parts.append(embedder.run(chosen, jobs, "embedding background"))
    return Examples.join(parts)


def made_up_outliers(embedder: Embedder) -> Examples:
    """Outlier exposure for a corpus that has no unknown clips."""
    return embedder.invent(MADE_UP, synthetic.scene, 64, (-45, -18))


def activation_ranges(embedder: Embedder, clips: Sequence[Clip]) -> Floats | None:
    """Measured on clips of each label in turn, and on extremes that those may lack."""
    encoder, by_label = embedder.encoder, defaultdict(list)
    if not encoder.quantises:
        return None
    for clip in clips:
        by_label[clip.label].append(clip)
    chosen = [group[turn] for turn in range(_RANGE_CLIPS) for group in by_label.values() if turn < len(group)]
    key = "ranges " + " ".join(embedder.key(clip) for clip in chosen[:_RANGE_CLIPS])
    if not embedder.cache.count(key):
        from bioprof_model.encoders.cpu_plan import plan
        from bioprof_model.encoders.quantise import measure

        audio = [fill(next(next(by_file([clip])))[1].heard()) for clip in chosen[:_RANGE_CLIPS]]
        audio += [np.zeros(WINDOW_SAMPLES, np.float32), *synthetic.scenes(3, seed=2)]
        features = (np.ascontiguousarray(encoder.features(window[None])) for window in audio)
        embedder.cache.put(key, measure(plan(encoder, "float32", None)[0].graph, features, cores()))
    return embedder.cache.get(key)
