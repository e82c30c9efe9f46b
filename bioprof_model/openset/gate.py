"""The learnt part of the background gate, for windows in which nothing stands out.

Silence and hum are neither a class nor an alert. Among other steady windows, a classifier learnt with each bundle
tells mere background from steady sounds such as rain, engines and insects.
"""

from dataclasses import dataclass

import numpy as np

from bioprof_model.audio import profile
from bioprof_model.openset.logistic import Evidence, fit_logistic
from bioprof_model.support.arrays import Bools, Floats, unit

_EMBEDDING_WEIGHT, _PROFILE_UNIT_DB, _PENALTY = 3.0, 6.0, 0.003
_PRIOR_ODDS = 4
"""At a station, a steady window is far more often background than anything else."""


@dataclass(frozen=True)
class Gate:
    mean: Floats
    deviation: Floats
    weights: Floats

    def __call__(self, embeddings: Floats, profiles: Floats) -> Floats:
        """The logit of being background; infinite where the profile settles it."""
        logits = np.full(len(profiles), -np.inf)
        steady = profile.is_steady(profiles)
        logits[steady] = self._features(embeddings[steady], profiles[steady]) @ self.weights
        logits[profile.is_silence_or_hum(profiles)] = np.inf
        return logits

    def _features(self, embeddings: Floats, profiles: Floats) -> Floats:
        centred = np.hstack([embeddings, profiles]).astype(np.float64) - self.mean
        direction = unit(centred[:, : -profile.SIZE] / self.deviation) * _EMBEDDING_WEIGHT
        return np.hstack([direction, centred[:, -profile.SIZE :] / _PROFILE_UNIT_DB, np.ones((len(centred), 1))])


def fit_gate(embeddings: Floats, profiles: Floats, background: Bools) -> Gate:
    """Logistic regression on rows that are steady or nearly so, each side weighing a half."""
    mean, deviation = np.hstack([embeddings, profiles]).mean(0), embeddings.std(0)
    gate = Gate(mean, deviation + 0.05 * deviation.mean() + 1e-12, np.zeros(len(mean) + 1))
    shares = (0.5 / np.where(background, background.sum(), (~background).sum()))[:, None]
    sides = (Evidence(side[:, None, None], shares) for side in (background, ~background))
    weights = fit_logistic(gate._features(embeddings, profiles)[:, None], next(sides), next(sides), _PENALTY)[:, 0]
    weights[-1] += np.log(_PRIOR_ODDS)
    return Gate(mean, gate.deviation, weights)
