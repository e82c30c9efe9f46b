"""What a trained bundle makes of each window: its classes, and its part of the background gate."""

from typing import NamedTuple

import numpy as np

from bioprof_model.arrays import Bools, Floats, logit, unit
from bioprof_model.audio import profile
from bioprof_model.bundle import Bundle
from bioprof_model.decision.views import Claim, Views
from bioprof_model.heard import Heard
from bioprof_model.labels import BACKGROUND

_CONFIDENT_PERCENTILE, _STEADY_PERCENTILE = 20, 50
"""Of the held-out clips' knownness. Hiss sounds much like rain to a head that never met it, so rain has to be surer."""
_BACKGROUND_NEIGHBOURS = 15


class Classes(NamedTuple):
    """By window."""

    claims: list[list[Claim]]
    nearest: list[str]
    knownness: Floats
    threshold: float
    is_sound: Bools
    """Whether there is more than background, whatever it is."""
    view_nearest: list[list[str]]
    view_knownness: Floats
    """[windows, views]; NaN where a view wasn't judged by itself."""


def judge_classes(heard: Heard, views: Views, bundle: Bundle, min_score: float | None) -> Classes:
    rule, labels, whole = bundle.rule, np.array(bundle.labels), heard.embeddings[:, 0]
    threshold = rule.threshold if min_score is None else float(logit(min_score))
    # The threshold was set on whole windows that hold a sound. A part of one, or a steady one, has to be clearer.
    confident = max(threshold, bundle.calibration[_CONFIDENT_PERCENTILE])
    knownness, nearest = rule(whole)
    guesses = rule.judge.logits(heard.embeddings[:, 1:]).argmax(2)
    is_background, calls = labels[nearest] == BACKGROUND, bundle.calling_classes[nearest]

    gate = bundle.gate(whole, heard.records["profile"])
    is_drone = profile.is_steady(heard.records["profile"]) & (gate <= 0) & ~is_background & ~views.is_silent_tail
    is_sound = views.stands_out | is_drone
    for row in np.flatnonzero(is_sound & is_background & (knownness >= threshold)):
        is_sound[row] = not _background_calls_near(bundle, whole[row])

    agreeing = (guesses == nearest[:, None]) & views.own
    overruling = np.where(calls, confident, bundle.calibration[_STEADY_PERCENTILE])
    passes = (gate <= 0) | (views.stands_out & calls) | ((knownness >= overruling) & (gate < np.inf))
    is_earlier = views.is_silent_tail | (views.is_tail & calls & ~(views.stands_out & agreeing.any(1)))
    accepted = (knownness >= threshold) & ~is_background & passes & ~is_earlier

    view_knownness = np.full(guesses.shape, np.nan)
    if bundle.by_view:
        others = views.calling & is_sound[:, None] & ~(agreeing & (accepted & calls)[:, None])
        view_knownness[others] = rule(heard.embeddings[:, 1:][others])[0]
    is_clear = (view_knownness >= confident) & bundle.calling_classes[guesses] & (labels[guesses] != BACKGROUND)

    claims: list[list[Claim]] = [[] for _ in whole]
    for row in np.flatnonzero(accepted):
        # A one-class bundle speaks for the whole window, unless its gate took the window for background.
        explains = bool(calls[row] or not (bundle.by_view or gate[row] > 0))
        within = _best(agreeing[row] & views.calling[row], agreeing[row]) if bundle.by_view and calls[row] else None
        within = np.ones_like(agreeing[row]) if within is None else within
        claims[row].append(Claim(bundle.labels[nearest[row]], None, float(knownness[row]), threshold, within, explains))
    for row in np.flatnonzero(is_clear.any(1)):
        for guess in np.unique(guesses[row, is_clear[row]]):
            within = (guesses[row] == guess) & views.calling[row]
            best = float(np.nanmax(view_knownness[row, within]))
            claims[row].append(Claim(bundle.labels[guess], None, best, threshold, within))
    return Classes(
        claims, labels[nearest].tolist(), knownness, threshold, is_sound, labels[guesses].tolist(), view_knownness
    )


def _best(*choices: Bools) -> Bools | None:
    return next((views for views in choices if views.any()), None)


def _background_calls_near(bundle: Bundle, embedding: Floats) -> bool:
    """Whether the most similar background examples have sounds that stand out. If not, a window that has one is a
    faint call over background, which the head can't be trusted to notice."""
    directions, calling, centre = bundle.background_examples
    similar = np.argsort(-directions @ unit(embedding - centre))[:_BACKGROUND_NEIGHBOURS]
    return bool(len(similar) and calling[similar].mean() >= 0.5)
