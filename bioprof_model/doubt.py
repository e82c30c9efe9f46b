"""Which verdicts are close enough to a decision for a fast precision's rounding to have changed them."""

from collections.abc import Sequence

import numpy as np

from bioprof_model.arrays import Floats, Ints
from bioprof_model.audio import profile
from bioprof_model.bundle import Bundle
from bioprof_model.encoders.runtime import Doubt, Heard

_DEVIATIONS = (1.8, 0.8)
"""How close is close, for a second hearing and for a third, which costs more and has less left to correct."""
_SAMPLE = 96


def doubts(bundle: Bundle, errors: Sequence[Floats]) -> list[Doubt]:
    """One for each of a runtime's `errors`."""
    return [_doubt(bundle, own, _DEVIATIONS[place]) for place, own in enumerate(errors)]


def _doubt(bundle: Bundle, errors: Floats, deviations: float) -> Doubt:
    """`errors` are samples of the rounding. Tried on the bundle's own examples, they show how far it reaches."""
    sample = bundle.memory.embeddings[:: 1 + len(bundle.memory) // _SAMPLE]
    steady = np.tile(bundle.gate.mean[-profile.SIZE :], (len(sample), 1))
    before, classes = _distances(bundle, sample, steady)
    after, moved_classes = _distances(bundle, sample + np.resize(errors, sample.shape), steady)
    # Knownness jumps when the nearest class changes. That is a tie, which is looked for by itself.
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(after - before)[classes == moved_classes]
    near, tie, edge = deviations * np.sqrt(np.square(changes).mean(0))

    def is_close(heard: Heard) -> bool:
        window = heard.embeddings[:, 0], heard.profiles
        above, lead, gate = _distances(bundle, *window)[0][0]
        if gate > -edge:
            return bool(gate < edge)
        if lead < tie:
            return bool(above > -near or _distances(bundle, *window, runner_up=True)[0][0, 0] > -near)
        return bool(abs(above) < near)

    return is_close


def _distances(bundle: Bundle, embeddings: Floats, profiles: Floats, runner_up: bool = False) -> tuple[Floats, Ints]:
    """[rows, 3]: how far each row is from the threshold, from its second class, and from the gate; and its class."""
    rule = bundle.rule
    cues, classes = rule.judge(embeddings, (*rule.cues, "margin"), runner_up)
    above = rule.fusion(cues[:, :-1]) - rule.threshold
    lead = cues[:, -1] if len(bundle.labels) > 1 else np.full(len(cues), np.inf)
    return np.stack([above, lead, bundle.gate(embeddings, profiles)], 1), classes
