"""Cues: open-set scores, each higher for a more familiar window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bioprof_model.openset.head import Head, class_means, squared_distances
from bioprof_model.support.arrays import Floats, Ints, logsumexp, signed_root, unit

PAPER_CUES = ("mls", "energy", "msp", "margin", "proto_distance")
GEOMETRY_CUES = ("mahalanobis", "relative_mahalanobis", "class_cosine", "neighbours", "neighbour_gap")

_NEIGHBOURS = 8
_SHRINKAGE = 0.5
_RANK = 256
_CHUNK = 1024


@dataclass(frozen=True)
class Space:
    """Standardised embeddings: square roots tame rare large values, and every vector has length sqrt(dimensions)."""

    mean: Floats
    deviation: Floats

    @classmethod
    def fit(cls, embeddings: Floats) -> "Space":
        roots = signed_root(embeddings[:: 1 + len(embeddings) // 20_000])
        deviation = roots.std(0)
        return cls(roots.mean(0), deviation + 0.05 * deviation.mean() + 1e-12)

    def __call__(self, embeddings: Floats) -> Floats:
        return unit((signed_root(embeddings) - self.mean) / self.deviation) * embeddings.shape[-1] ** 0.5


@dataclass(frozen=True)
class Spread:
    """The classes' means, and their shared covariance as its leading axes, shrunk towards a sphere."""

    means: Floats
    axes: Floats
    """[rank, dimensions]"""
    gains: Floats

    @classmethod
    def fit(cls, z: Floats, labels: Ints) -> "Spread":
        """Outlier labels, which are negative, also show how a sound varies."""
        present, numbers = np.unique(labels, return_inverse=True)
        means = class_means(z, numbers)
        step = 1 + len(z) // 10_000
        residuals = z[::step] - means[numbers[::step]]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        sphere = _SHRINKAGE * variances.mean() + 1e-12
        gains = np.sqrt(sphere / ((1 - _SHRINKAGE) * np.maximum(variances[-_RANK:], 0) + sphere))
        return cls(means[present >= 0], np.ascontiguousarray(axes[:, -_RANK:].T, np.float16), gains)

    @cached_property
    def _axes(self) -> Floats:
        return self.axes.astype(np.float64)

    @cached_property
    def centres(self) -> Floats:
        return self.whiten(self.means)

    def whiten(self, z: Floats) -> Floats:
        return z - (z @ self._axes.T * (1 - self.gains)) @ self._axes


@dataclass(frozen=True)
class CueScorer:
    """Names a window and gives its cues. The paper's has only a head."""

    head: Head
    space: Space | None = None
    spread: Spread | None = None
    examples: Floats | None = None
    """Embeddings to find neighbours among."""
    example_labels: Ints | None = None

    def logits(self, embeddings: Floats) -> Floats:
        return self.head.logits(self._standard(embeddings))

    def __call__(self, embeddings: Floats, names: tuple[str, ...]) -> tuple[Floats, Ints]:
        """-> [rows, len(names)] cues, and each row's predicted class."""
        cues, predicted = np.empty((len(embeddings), len(names))), np.empty(len(embeddings), int)
        for start in range(0, len(embeddings), _CHUNK):
            rows = slice(start, start + _CHUNK)
            found, predicted[rows] = self._cues(self._standard(embeddings[rows]))
            cues[rows] = np.stack([found[name] for name in names], 1)
        return cues, predicted

    def _standard(self, embeddings: Floats) -> Floats:
        # In float64, the order in which BLAS sums a batch can't reach the digits that are reported.
        wide = embeddings.astype(np.float64)
        return self.space(wide) if self.space else wide

    def _cues(self, z: Floats) -> tuple[dict[str, Floats], Ints]:
        logits = self.head.logits(z)
        ranked, energy = np.sort(logits, 1), logsumexp(logits)
        predicted = logits.argmax(1)
        own = np.arange(len(z)), predicted
        cues = {
            "mls": ranked[:, -1],
            "energy": energy,
            "msp": np.exp(ranked[:, -1] - energy),
            "margin": ranked[:, -1] - ranked[:, -2:][:, 0],
            "proto_distance": -self.head.distances(z)[own],
        }
        if self.spread is None or self.example_labels is None:
            return cues, predicted
        white = self.spread.whiten(z)
        distance = np.maximum(squared_distances(white, self.spread.centres)[own], 0)
        similar, near = unit(z) @ self._unit_examples.T, np.empty(len(z))
        for label in np.unique(predicted):
            near[predicted == label] = _mean_of_top(similar[predicted == label][:, self.example_labels == label])
        return cues | {
            "mahalanobis": -np.sqrt(distance),
            "relative_mahalanobis": np.vecdot(white, white) - distance,
            "class_cosine": np.vecdot(unit(white), unit(self.spread.centres)[predicted]),
            "neighbours": near,
            "neighbour_gap": near - _mean_of_top(similar[:, self.example_labels < 0]),
        }, predicted

    @cached_property
    def _unit_examples(self) -> Floats:
        assert self.examples is not None
        return unit(self._standard(self.examples))


def _mean_of_top(similarities: Floats) -> Floats:
    count = min(_NEIGHBOURS, similarities.shape[1])
    return np.partition(similarities, -count, 1)[:, -count:].mean(1) if count else np.zeros(len(similarities))
