"""The head, cues, fusion, threshold and metrics, against worked cases and independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from bioprof_model.openset.cues import PAPER_CUES, CueScorer
from bioprof_model.openset.head import Head, Recipe, gradient, train
from bioprof_model.openset.metrics import Scored, evaluate
from bioprof_model.openset.rule import choose_threshold, class_thresholds, fit_fusion


def scored(*rows):
    """Each row is (knownness, predicted, label)."""
    return Scored(*(np.array(column) for column in zip(*rows, strict=True)))


@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from([0.3, 1, 3]))
def test_the_gradient_is_that_of_the_published_loss(seed, classes, scale):
    rng = np.random.default_rng(seed)
    head, z = Head(rng.normal(0, 0.5, (classes, 14))), rng.normal(0, scale, (9, 6))
    dropped, labels = z * rng.integers(0, 2, z.shape), rng.integers(0, classes, 5)
    ours = gradient(head, z, dropped, labels, Recipe())

    twin, y = Head(torch.tensor(head.parameters, requires_grad=True)), torch.tensor(labels)
    logits, distances = twin.logits(torch.tensor(dropped)), torch.cdist(torch.tensor(z), twin.prototypes)
    own, radii = distances[range(5), y], twin.log_radii.exp()
    others = distances[:5].masked_fill(functional.one_hot(y, classes).bool(), torch.inf).amin(1)
    loss = (
        functional.cross_entropy(logits[:5], y, label_smoothing=0.1)
        + 0.1 * (own - others + 1).relu().mean()
        + 0.05 * (own - radii[y]).relu().square().mean()
        + 0.0001 * radii.mean()
        + 0.2 * logits[5:].logsumexp(1).mean()
        - 0.1 * logits[5:].log_softmax(1).mean()
        + 0.01 * (5 - distances[5:].amin(1)).relu().square().mean()
    )
    loss.backward()
    np.testing.assert_allclose(ours.parameters, twin.parameters.grad, atol=1e-9)


def test_training_keeps_the_first_best_epoch():
    rng, seen, merits = np.random.default_rng(0), [], iter([0.1, 0.9, 0.9, 0.5])
    z = rng.normal(size=(20, 4)).astype(np.float32)
    kept = train(z, np.arange(20) % 2, z, Recipe(epochs=4), rng, merit=lambda head: seen.append(head) or next(merits))
    assert kept is seen[1]


def test_the_five_cues():
    # Logits are (2, 0). The predicted class's prototype is 5 away, although the other's is nearer.
    head = Head(np.array([[1.0, 0, 5, 4, 0, 0], [0, 1, 2, 1, 0, 0]]))
    (cues,), (predicted,) = CueScorer(head)(np.array([[2.0, 0]]), PAPER_CUES)
    assert predicted == 0
    np.testing.assert_allclose(cues, [2, np.log(np.e**2 + 1), np.e**2 / (np.e**2 + 1), 2, -5])


def test_fusion_weighs_both_sides_equally_and_ignores_a_constant_cue():
    # The cue is high for three quarters of 400 knowns, and for one quarter of 40 unknowns.
    cues, known = np.array([[1.0, 7]] * 300 + [[-1.0, 7]] * 130 + [[1.0, 7]] * 10), np.arange(440) < 400
    assert fit_fusion(cues, known)(cues[[0, 300]]) == pytest.approx([np.log(3), -np.log(3)], abs=0.02)


def test_metrics_on_a_worked_case():
    knowns = [(5, 0, 0), (4, 0, 1), (3, 1, 1), (1, 0, 0)]
    unknowns = [(4.5, 0, -1), (0, 0, -1), (0, 0, -2), (0, 0, -3), (2, 0, -4)]
    by_subset = np.array([3 / 4, 2 / 4, 2 / 4, 2 / 3])
    expected = {
        "ACC_k": 2 / 4,
        "ACC_u_subset_mean": by_subset.mean(),
        "ACC_u_subset_std": by_subset.std(ddof=1),
        "ACC_subset_mean": (0.5 + by_subset.mean()) / 2,
        "ACC_subset_std": by_subset.std(ddof=1) / 2,
        "AUROC": (5 + 4 + 4 + 3) / 20,
        "FPR@95TPR": 2 / 5,
        "OSCR": (1 / 4 + 2 / 4 + 3 * 3 / 4) / 5,
    }
    assert evaluate(scored(*knowns, *unknowns), 2) == pytest.approx(expected)


@given(*[st.lists(st.integers(-5, 5), min_size=1, max_size=30)] * 2)
def test_auroc_is_scikit_learns_even_with_ties(knowns, unknowns):
    rows = scored(*((score, 0, 0) for score in knowns), *((score, 0, -1) for score in unknowns))
    assert evaluate(rows, 0)["AUROC"] == pytest.approx(roc_auc_score(rows.known, rows.knownness))


def test_a_tied_threshold_goes_to_the_better_rejection():
    assert choose_threshold(scored((4, 0, 0), (2, 0, 0), (3, 0, -1), (1, 0, -1))) == 4


def test_the_subset_aware_threshold_is_not_ruled_by_one_large_label():
    rows = scored(*[(9, 0, 0)] * 3, *[(2, 0, 0)] * 17, *[(5, 0, -1)] * 100, *((0, 0, -n) for n in range(2, 9)))
    assert (choose_threshold(rows), choose_threshold(rows, subset_aware=False)) == (2, 9)


def test_each_class_can_have_its_own_threshold():
    rows = scored((9, 0, 0), (8, 0, -1), (2, 1, 1), (1, 1, -1))
    assert class_thresholds(rows, 3).tolist() == [9, 2, choose_threshold(rows)]
