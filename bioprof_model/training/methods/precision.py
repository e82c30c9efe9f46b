"""Which reduced precisions a bundle may be served in: those that cost next to nothing on its own clips."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from bioprof_model.audio import WINDOW_SAMPLES, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.bundle import Coarsest
from bioprof_model.decision.species import NO_SPECIES
from bioprof_model.openset.detectors import Detectors
from bioprof_model.openset.metrics import Scored
from bioprof_model.openset.rule import Rule
from bioprof_model.runtimes.base import MIN_COSINE, Precision, agreement
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.support.arrays import Floats, Ints
from bioprof_model.support.machine import cores
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.embedder import Embedder, first_window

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
    if (ranges := embedder.cache.array(key)) is None:
        from bioprof_model.runtimes.cpu_plan import plan
        from bioprof_model.runtimes.quantise import measure

        audio = [fill(first_window(clip).at_32_khz()) for clip in chosen]
        audio += [np.zeros(WINDOW_SAMPLES, np.float32), *synthetic.scenes(3, seed=2)]
        features = (np.ascontiguousarray(encoder.features(window[None])) for window in audio)
        ranges = embedder.cache.put_array(key, measure(plan(encoder, "float32", None).graph, features, cores()))
    return ranges


def check_precisions(
    embedder: Embedder, clips: Sequence[Clip], rule: Detectors | Rule, held_out: Scored, ranges: Floats | None
) -> tuple[Coarsest, dict[str, dict[str, float]]]:
    """The coarsest precision that passes, and each one's lowest `cosine` to float32 and `cost`.

    A precision that this machine wouldn't use can't be checked here. Then 8 bits are ruled out, and 16 bits are left
    to the check that every machine makes on made-up sounds. `held_out` is as `cost` takes it.
    """
    if not clips or (isinstance(rule, Detectors) and (rule.calibration.species >= 0).any()):
        return "16-bit", {}  # as for untrained species: the check that every machine makes stands in for this one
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
        if (found := embedder.cache.array(key := " ".join(["views", *extras, *map(embedder.key, chosen)]))) is None:
            found = embedder.cache.put_array(key, runtime.hear(windows()).embeddings)
        return found.reshape(len(chosen), 1 + len(embedder.encoder.views_s), -1)

    exact, results = cache(lambda: embed("float32")), {}

    def passes(name: str, rounded: Floats) -> bool:
        reference = exact()
        assert reference is not None
        cosine, lost = agreement(rounded[:, 0], reference[:, 0]), cost(rule, held_out, rounded, reference)
        results[name] = {"cosine": round(cosine, 4), "cost": round(lost, 4)}
        return cosine >= MIN_COSINE and lost < MAX_COST

    if (half := embed("auto")) is not None and not passes("16-bit", half):
        return "float32", results
    if ranges is not None and (eight := embed("auto", ranges)) is not None and passes("8-bit", eight):
        return "8-bit", results
    return "16-bit", results


def cost(rule: Detectors | Rule, held_out: Scored, rounded: Floats, exact: Floats) -> float:
    """The balanced accuracy that rounding is expected to lose. `held_out` has knownness less its threshold.

    A few dozen clips can't show half a point directly. So each change that it makes to their knownness is tried on
    all held-out scores, and each accepted clip whose class changes counts as lost. The threshold was fitted to those
    very scores, where any change would seem to cost, so accuracy is averaged over thresholds around it.
    """
    (before, named), (after, renamed) = _margins(rule, exact), _margins(rule, rounded)
    if not len(shifts := (after - before)[named == renamed]):
        return 1

    def accuracy(shift: float) -> float:
        shares = (held_out.accuracies(nearby - shift) for nearby in _NEARBY)
        return float(np.mean([(right + rejected.mean()) / 2 for right, rejected in shares]))

    changed_class = float(((named != renamed) & (before >= 0)).mean())
    return max(0, accuracy(0) - float(np.mean(list(map(accuracy, shifts))))) + changed_class / 2


def _margins(rule: Detectors | Rule, embeddings: Floats) -> tuple[Floats, Ints]:
    """Each window's best knownness less its threshold, and that class."""
    if isinstance(rule, Rule):
        knownness, nearest = rule(embeddings[:, 0])
        return knownness - rule.threshold, nearest
    thresholds, shape = rule.calibration.thresholds, embeddings[:, 1:, 0].shape
    margins = rule(embeddings, np.full((*shape, len(thresholds)), NO_SPECIES))[0].max(1) - thresholds
    return margins.max(1), margins.argmax(1)


def _labels_in_turn(clips: Sequence[Clip]) -> list[Clip]:
    by_label = defaultdict(list)
    for clip in clips:
        by_label[clip.label].append(clip)
    turns = range(_RANGE_CLIPS + _CHECK_CLIPS)
    return [group[turn] for turn in turns for group in by_label.values() if turn < len(group)]
