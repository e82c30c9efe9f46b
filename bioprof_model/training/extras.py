"""What the trainer embeds besides the clips themselves: altered copies, background and made-up outliers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bioprof_model.audio import WINDOW_S, profile, synthetic
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.training import augment
from bioprof_model.training.clip import Clip
from bioprof_model.training.embedder import Embedder, Job, seeded

MADE_UP = "(made-up calls)"
_MAX_COPIES = 8_000
_FLOORS = 48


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
