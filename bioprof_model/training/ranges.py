"""The encoder's activation ranges on training clips, which a CPU needs for 8-bit arithmetic."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import WINDOW_SAMPLES, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.machine import cores
from bioprof_model.training.clip import Clip
from bioprof_model.training.clip_audio import first_window
from bioprof_model.training.embedder import Embedder

_CLIPS = 12


def activation_ranges(embedder: Embedder, clips: Sequence[Clip]) -> Floats | None:
    """Measured on clips of each label in turn, and on extremes that those may lack."""
    encoder, by_label = embedder.encoder, defaultdict(list)
    if not encoder.quantises:
        return None
    for clip in clips:
        by_label[clip.label].append(clip)
    chosen = [group[turn] for turn in range(_CLIPS) for group in by_label.values() if turn < len(group)]
    key = "ranges " + " ".join(embedder.key(clip) for clip in chosen[:_CLIPS])
    if not embedder.cache.count(key):
        from bioprof_model.encoders.cpu_plan import plan
        from bioprof_model.encoders.quantise import measure

        audio = [fill(first_window(clip).heard()) for clip in chosen[:_CLIPS]]
        audio += [np.zeros(WINDOW_SAMPLES, np.float32), *synthetic.scenes(3, seed=2)]
        features = (np.ascontiguousarray(encoder.features(window[None])) for window in audio)
        embedder.cache.put(key, measure(plan(encoder, "float32", None)[0].graph, features, cores()))
    return embedder.cache.get(key)
