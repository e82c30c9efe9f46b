"""Which verdicts are close enough to a decision for a fast precision's rounding to have changed them."""

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import profile
from bioprof_model.bundle import Bundle
from bioprof_model.encoders.runtime import Doubt, Heard

_DEVIATIONS = 1.6
_SAMPLE = 96


def doubt(bundle: Bundle, errors: Floats) -> Doubt:
    """`errors` are samples of the rounding. Tried on the bundle's own examples, they show how close that is."""
    sample = bundle.memory.embeddings[:: 1 + len(bundle.memory) // _SAMPLE]
    steady = np.tile(bundle.gate.mean[-profile.SIZE :], (len(sample), 1))
    with np.errstate(invalid="ignore"):
        moved = _distances(bundle, sample + np.resize(errors, sample.shape), steady) - _distances(
            bundle, sample, steady
        )
    near, tie, edge = _DEVIATIONS * np.sqrt(np.square(np.nan_to_num(moved)).mean(0))

    def is_close(heard: Heard) -> bool:
        above, lead, gate = _distances(bundle, heard.embeddings[:, 0], heard.profiles)[0]
        return bool(abs(gate) < edge or (gate < 0 and (abs(above) < near or (above > 0 and lead < tie))))

    return is_close


def _distances(bundle: Bundle, embeddings: Floats, profiles: Floats) -> Floats:
    """[rows, 3]: how far each row is from the threshold, from its second class, and from the gate."""
    rule = bundle.rule
    cues, _ = rule.judge(embeddings, (*rule.cues, "margin"))
    lead = cues[:, -1] if len(bundle.labels) > 1 else np.full(len(cues), np.inf)
    return np.stack([rule.fusion(cues[:, :-1]) - rule.threshold, lead, bundle.gate(embeddings, profiles)], 1)
