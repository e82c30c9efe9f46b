"""BioPROF's head: a linear classifier and a sphere around each class, trained with outlier exposure (OE).

The gradients are written out, and tested against PyTorch's autograd. A step is a few small matrix products, where
autograd's bookkeeping would take several times as long as the arithmetic.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bioprof_model.support.arrays import Floats, Ints, logsumexp

BATCH = 16
_DROPOUT, _SMOOTHING, _DECAY = 0.2, 0.1, 0.01
_MARGIN, _OUTLIER_DISTANCE = 1.0, 5.0


@dataclass(frozen=True)
class Recipe:
    """The schedule and the weight of each loss term. The defaults are the published ones."""

    rate: float = 3e-4
    epochs: int = 50
    margin: float = 0.1
    sphere: float = 0.05
    radius: float = 1e-4
    outlier_energy: float = 0.2
    outlier_uniform: float = 0.1
    outlier_distance: float = 0.01


@dataclass(frozen=True)
class Head:
    parameters: Floats
    """[classes, 2 * dimensions + 2]: each class's weights, prototype, bias and log radius."""

    @property
    def weight(self) -> Floats:
        return self.parameters[:, : self.parameters.shape[1] // 2 - 1]

    @property
    def prototypes(self) -> Floats:
        return self.parameters[:, self.parameters.shape[1] // 2 - 1 : -2]

    @property
    def bias(self) -> Floats:
        return self.parameters[:, -2]

    @property
    def log_radii(self) -> Floats:
        return self.parameters[:, -1]

    def logits(self, z: Floats) -> Floats:
        return z @ self.weight.T + self.bias

    def distances(self, z: Floats) -> Floats:
        return np.sqrt(np.maximum(squared_distances(z, self.prototypes), 1e-12))


def squared_distances(z: Floats, centres: Floats) -> Floats:
    """[rows, centres]."""
    return np.vecdot(z, z)[:, None] - 2 * (z @ centres.T) + np.vecdot(centres, centres)


def gradient(head: Head, z: Floats, dropped: Floats, labels: Ints, recipe: Recipe) -> Head:
    """The loss's gradient. `z` holds one known row a label, then the OE rows; `dropped` is `z` after dropout."""
    known, classes = len(labels), len(head.parameters)
    rows, outliers = np.arange(known), len(z) - known
    logits, distances = head.logits(dropped), head.distances(z)
    by_logit = np.exp(logits - logsumexp(logits)[:, None])
    by_distance = np.zeros_like(distances)

    by_logit[:known] -= _SMOOTHING / classes
    by_logit[rows, labels] -= 1 - _SMOOTHING
    by_logit[:known] /= known

    own, others = distances[rows, labels], distances[:known].copy()
    others[rows, labels] = np.inf
    rival = others.argmin(1)
    crowded = recipe.margin / known * (own - others[rows, rival] + _MARGIN > 0)
    radii = np.exp(head.log_radii)
    outside = 2 * recipe.sphere / known * np.maximum(own - radii[labels], 0)
    by_distance[rows, rival] -= crowded
    by_distance[rows, labels] += crowded + outside

    if outliers:
        by_logit[known:] *= (recipe.outlier_energy + recipe.outlier_uniform) / outliers
        by_logit[known:] -= recipe.outlier_uniform / classes / outliers
        nearest = np.arange(known, len(z)), distances[known:].argmin(1)
        inside = np.maximum(_OUTLIER_DISTANCE - distances[nearest], 0)
        by_distance[nearest] = -2 * recipe.outlier_distance / outliers * inside

    pull = by_distance / distances
    result = Head(np.empty_like(head.parameters))
    result.weight[:] = by_logit.T @ dropped
    result.bias[:] = by_logit.sum(0)
    result.prototypes[:] = pull.sum(0)[:, None] * head.prototypes - pull.T @ z
    result.log_radii[:] = radii * (recipe.radius / classes - np.bincount(labels, outside, classes))
    return result


def train(
    z: Floats,
    labels: Ints,
    outliers: Floats,
    recipe: Recipe,
    rng: np.random.Generator,
    *,
    merit: Callable[[Head], float] | None = None,
    track: Callable[[range], Iterable[int]] = iter,
) -> Head:
    """Train with AdamW. Keeps the first epoch of best `merit`, else the last."""
    counts = np.bincount(labels)
    head = best = _initial(z, labels, rng)
    best_merit, step = -np.inf, 0
    first, second = np.zeros_like(head.parameters), np.zeros_like(head.parameters)
    steps = -(-len(z) // BATCH)
    for epoch in track(range(recipe.epochs)):
        rate = float(recipe.rate * (1 + np.cos(np.pi * epoch / recipe.epochs)) / 2)
        drawn = rng.choice(len(z), (steps, BATCH), p=1 / (len(counts) * counts[labels]))
        exposed = np.resize(rng.permutation(len(outliers)), (steps, BATCH if len(outliers) else 0))
        for known_rows, outlier_rows in zip(drawn, exposed, strict=True):
            batch = np.concatenate([z[known_rows], outliers[outlier_rows]])
            kept = np.frombuffer(rng.bytes(2 * batch.size), np.uint16).reshape(batch.shape) >= int(_DROPOUT * 2**16)
            slope = gradient(head, batch, batch * kept / (1 - _DROPOUT), labels[known_rows], recipe).parameters
            step += 1
            first += 0.1 * (slope - first)
            second += 0.001 * (slope * slope - second)
            move = first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
            head = Head(head.parameters * (1 - rate * _DECAY) - move * (rate / (1 - 0.9**step)))
        if (score := merit(head) if merit else epoch) > best_merit:
            best, best_merit = head, score
    return best


def class_means(z: Floats, labels: Ints) -> Floats:
    return np.stack([z[labels == label].mean(0) for label in range(labels.max() + 1)])


def _initial(z: Floats, labels: Ints, rng: np.random.Generator) -> Head:
    head = Head(np.zeros((labels.max() + 1, 2 * z.shape[1] + 2), np.float32))
    bound = z.shape[1] ** -0.5
    head.weight[:] = rng.uniform(-bound, bound, head.weight.shape)
    head.bias[:] = rng.uniform(-bound, bound, head.bias.shape)
    head.prototypes[:] = rng.normal(0, 0.02, head.weight.shape)
    return head
