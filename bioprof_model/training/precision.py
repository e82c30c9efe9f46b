"""Which reduced precisions a bundle may be served in: those that cost next to nothing on its own clips."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import WINDOW_SAMPLES, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.bundle import Coarsest
from bioprof_model.encoders.agreement import MIN_COSINE, agreement
from bioprof_model.encoders.devices import open_runtime
from bioprof_model.encoders.runtime import Precision
from bioprof_model.machine import cores
from bioprof_model.training.clip import Clip
from bioprof_model.training.clip_audio import first_window
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import Fit

MAX_COST = 0.005
"""In balanced accuracy."""
_RANGE_CLIPS, _CHECK_CLIPS = 12, 48
_NEARBY = np.linspace(-0.5, 0.5, 11)


def activation_ranges(embedder: Embedder, clips: Sequence[Clip]) -> Floats | None:
    """What a CPU needs for 8-bit arithmetic, measured on clips of each label and on extremes that those may lack."""
    encoder, chosen = embedder.encoder, _labels_in_turn(clips)[:_RANGE_CLIPS]
    if not encoder.quantises:
        return None
    key = "ranges " + " ".join(map(embedder.key, chosen))
    if not embedder.cache.count(key):
        from bioprof_model.encoders.cpu_plan import plan
        from bioprof_model.encoders.quantise import measure

        audio = [fill(first_window(clip).heard()) for clip in chosen]
        audio += [np.zeros(WINDOW_SAMPLES, np.float32), *synthetic.scenes(3, seed=2)]
        features = (np.ascontiguousarray(encoder.features(window[None])) for window in audio)
        embedder.cache.put(key, measure(plan(encoder, "float32", None).graph, features, cores()))
    return embedder.cache.get(key)


def check_precisions(
    embedder: Embedder, clips: Sequence[Clip], fit: Fit, ranges: Floats | None
) -> tuple[Coarsest, dict[str, dict[str, float]]]:
    """The coarsest precision that passes, and each one's lowest `cosine` to float32 and `cost`.

    A precision that this machine wouldn't use can't be checked here. Then 8 bits are ruled out, and 16 bits are left
    to the check that every machine makes on made-up sounds.
    """
    chosen = _labels_in_turn(clips)[: _RANGE_CLIPS + _CHECK_CLIPS][-_CHECK_CLIPS:]
    windows = cache(lambda: [first_window(clip) for clip in chosen])

    def embed(precision: Precision, own_ranges: Floats | None = None) -> Floats | None:
        runtime = open_runtime(
            embedder.encoder, embedder.device if own_ranges is None else "cpu", precision, own_ranges
        )
        wanted = (
            ("int8",) if own_ranges is not None else ("bfloat16", "float16") if precision == "auto" else (precision,)
        )
        if runtime.precision not in wanted:
            return None
        extras = [runtime.device, runtime.precision, "" if own_ranges is None else str(own_ranges.sum())]
        if not embedder.cache.count(key := " ".join([*extras, *map(embedder.key, chosen)])):
            embedder.cache.put(key, runtime.hear(windows()).embeddings[:, 0])
        return embedder.cache.get(key)

    exact, results = cache(lambda: embed("float32")), {}

    def passes(name: str, rounded: Floats) -> bool:
        reference = exact()
        assert reference is not None
        cosine, lost = agreement(rounded, reference), cost(fit, rounded, reference)
        results[name] = {"cosine": round(cosine, 4), "cost": round(lost, 4)}
        return cosine >= MIN_COSINE and lost < MAX_COST

    if (half := embed("auto")) is not None and not passes("16-bit", half):
        return "float32", results
    if ranges is not None and (eight := embed("auto", ranges)) is not None and passes("8-bit", eight):
        return "8-bit", results
    return "16-bit", results


def cost(fit: Fit, rounded: Floats, exact: Floats) -> float:
    """The balanced accuracy that rounding is expected to lose.

    A few dozen clips can't show half a point directly. So each change that it makes to their knownness is tried on
    all held-out scores, and each accepted clip whose class changes counts as lost. The threshold was fitted to those
    very scores, where any change would seem to cost, so accuracy is averaged over thresholds around it.
    """
    (before, named), (after, renamed), threshold = fit.rule(exact), fit.rule(rounded), fit.rule.threshold
    if not len(shifts := (after - before)[named == renamed]):
        return 1

    def accuracy(shift: float) -> float:
        shares = (fit.held_out.accuracies(threshold + nearby - shift) for nearby in _NEARBY)
        return float(np.mean([(right + rejected.mean()) / 2 for right, rejected in shares]))

    changed_class = float(((named != renamed) & (before >= threshold)).mean())
    return max(0, accuracy(0) - float(np.mean(list(map(accuracy, shifts))))) + changed_class / 2


def _labels_in_turn(clips: Sequence[Clip]) -> list[Clip]:
    by_label = defaultdict(list)
    for clip in clips:
        by_label[clip.label].append(clip)
    turns = range(_RANGE_CLIPS + _CHECK_CLIPS)
    return [group[turn] for turn in turns for group in by_label.values() if turn < len(group)]
