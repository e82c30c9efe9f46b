"""The default method: a detector for each class in each view, and a score for whether anything is unexplained.

A detector starts from the encoder's own logit for that species, if it has one, and adds cues that were learnt from
examples. Every cue's weight is at least zero, so more likeness to a class can never lower its score.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bioprof_model.openset.cues import Space
from bioprof_model.support.arrays import Bools, Floats, Ints, times, unit

CLASS_CUES = ("own_logit", "correction", "neighbours", "neighbour_gap", "sphere", "unlike_rejected")
NOVELTY_CUES = ("outlier_detector", "unfamiliar", "outlier_gap", "outside_spheres")
_RANK, _ROWS_FOR_AXES = 512, 4000
_CLOSENESS = 20
"""How quickly an example's say falls with its distance."""
_SAME_SOUND = 0.5
"""The cosine to a rejected detection above which a view is taken for the same mistake."""
_NEAREST = 3
_COSINE = 10
"""Scales cosines to about the range of logits."""


@dataclass(frozen=True)
class Projection:
    """A view and its window together, along the leading axes of the training audio."""

    mean: Floats
    deviation: Floats
    axes: Floats
    """[dimensions, rank], at right angles to each other."""
    gains: Floats
    """Low for an axis along which one sound varies."""

    @classmethod
    def fit(cls, space: Space, directions: Floats, present: Bools) -> "Projection":
        """`directions` are [views, dimensions], from `blended`. `present` is [views, labels]."""
        step = 1 + len(directions) // _ROWS_FOR_AXES
        directions, labels = directions[::step], present[::step].astype(directions.dtype)
        axes = _leading_axes(directions)
        inside = directions @ axes
        inside -= labels @ np.linalg.solve(labels.T @ labels + 2 * np.eye(labels.shape[1]), labels.T @ inside)
        variances, turn = np.linalg.eigh(inside.T @ inside / len(inside))
        gains = 1 / np.sqrt(1 + variances.clip(min=0) * directions.shape[1])
        return cls(space.mean, space.deviation, (axes @ turn).astype(np.float16), gains.astype(np.float32))

    def __call__(self, embeddings: Floats) -> Floats:
        """[windows, 1 + views, dimensions] -> [windows, views, rank]"""
        # In float64, the order in which BLAS sums a batch can't reach the digits that are reported.
        return self.of(blended(Space(self.mean, self.deviation), embeddings.astype(np.float64)))

    def of(self, directions: Floats) -> Floats:
        return times(directions, self._wide_axes.astype(directions.dtype, copy=False))

    def evened(self, views: Floats) -> Floats:
        """With the gains. What lies off the axes still counts in its length, so a strange sound is near to nothing."""
        outside, inside = (1 - np.vecdot(views, views)).clip(min=0), views * self.gains
        return inside / np.sqrt(np.vecdot(inside, inside) + outside + 1e-12)[..., None]

    @cached_property
    def _wide_axes(self) -> Floats:
        return self.axes.astype(np.float64)


def blended(space: Space, embeddings: Floats) -> Floats:
    """[windows, views, dimensions] of length 1: each view with as much of its whole window."""
    standard = space(embeddings)
    return unit(standard[:, 1:] + standard[:, :1])


def _leading_axes(rows: Floats) -> Floats:
    from scipy.linalg import eigh

    rank = min(_RANK, *rows.shape)
    small = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    vectors = eigh(small, subset_by_index=(len(small) - rank, len(small) - 1))[1]
    return np.linalg.qr((rows.T @ vectors)[:, ::-1])[0] if len(rows) < rows.shape[1] else vectors


@dataclass(frozen=True)
class Likeness:
    """What was learnt from examples, as cues about a projected view."""

    corrections: Floats
    """[rank, classes + 1]: linear detectors. The last is for outliers."""
    spheres: Floats
    """[rank, classes]: the direction of each class's centre."""
    examples: Floats
    """[examples, rank]"""
    members: Bools
    """[examples, 3 * classes + 2]: of each class; known not to be of each; rejected as each; an outlier; familiar."""

    def cues(self, projection: Projection, views: Floats, starts: Floats) -> tuple[Floats, Floats]:
        """-> [windows, views, classes, CLASS_CUES], and [windows, views, NOVELTY_CUES].

        `starts` are the encoder's own logits of the classes.
        """
        if views.dtype not in self._prepared:
            examples = self.examples.astype(views.dtype)
            parts = self.corrections, self.spheres, projection.evened(examples).T, examples[self.members[:, -1]].T
            self._prepared[views.dtype] = [own.astype(views.dtype) for own in (*parts, self.members)]
        corrections, spheres, examples, familiar_examples, members = self._prepared[views.dtype]
        even, count = projection.evened(views), spheres.shape[1]
        linear, sphere = times(even, corrections), _COSINE * times(even, spheres)
        says = np.exp(_CLOSENESS * (times(even, examples) - 1))
        near = _COSINE * (1 + np.log(times(says, members) + np.exp(-_CLOSENESS)) / _CLOSENESS)
        (own, other, rejected), outlier_gap = np.split(near[..., :-2], 3, axis=2), near[..., -2] - near[..., -1]
        unlike_rejected = np.minimum(0, np.maximum(own, _COSINE * _SAME_SOUND) - rejected)
        # The gains would hide a strange bird that sings beside a familiar one, so this distance goes without them.
        similar = np.pad(times(views, familiar_examples), ((0, 0), (0, 0), (_NEAREST, 0)))
        familiar = _COSINE * np.sort(np.partition(similar, -_NEAREST)[..., -_NEAREST:]).mean(2)
        novelty = linear[..., -1], -familiar, outlier_gap, -sphere.max(2)
        return np.stack([starts, linear[..., :count], own, own - other, sphere, unlike_rejected], 3), np.stack(
            novelty, 2
        )

    @cached_property
    def _prepared(self) -> dict[np.dtype, list[Floats]]:
        return {}


@dataclass(frozen=True)
class Calibration:
    """What was chosen on held-out recordings."""

    species: Ints
    """By class: its number in the encoder's own classifier, or -1."""
    classifier: Floats
    """That classifier's weights and bias for each class."""
    follows_range: Bools
    """By class: whether it was taught on top of a place's species, whose likelihood by season it keeps."""
    calls: Bools
    """By class: whether its sounds stand out from their noise, as birds do and rain doesn't."""
    class_weights: Floats
    """[classes, CLASS_CUES + 1]; the last is a bias."""
    thresholds: Floats
    steady_thresholds: Floats
    """What a class needs besides, in a window that the gate takes for background."""
    novelty_weights: Floats
    novelty_thresholds: Floats
    """For a sound in a window with no detection; in a view with none; beside one; and for a mere trace of one."""

    def fuse(self, class_cues: Floats, novelty_cues: Floats) -> tuple[Floats, Floats]:
        """Logits: [windows, views, classes] of each class, and [windows, views] of something unknown."""
        logits = np.vecdot(class_cues, self.class_weights[:, :-1]) + self.class_weights[:, -1]
        return logits, np.vecdot(novelty_cues, self.novelty_weights[:-1]) + self.novelty_weights[-1]


@dataclass(frozen=True)
class Detectors:
    projection: Projection
    likeness: Likeness
    calibration: Calibration

    def __call__(self, embeddings: Floats, starts: Floats) -> tuple[Floats, Floats]:
        return self.calibration.fuse(*self.likeness.cues(self.projection, self.projection(embeddings), starts))
