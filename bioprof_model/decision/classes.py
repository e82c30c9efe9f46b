"""What a trained bundle makes of each window: its classes, and whether a sound there may be called unknown."""

from typing import NamedTuple

import numpy as np

from bioprof_model.audio import profile, salience
from bioprof_model.bundle import Bundle
from bioprof_model.decision.species import own_logits
from bioprof_model.decision.views import Claim, Views
from bioprof_model.examples import Examples
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import BACKGROUND
from bioprof_model.openset.detectors import Calibration, Detectors
from bioprof_model.openset.gate import Gate
from bioprof_model.openset.rule import Rule
from bioprof_model.support.arrays import Bools, Floats, unit

_CONFIDENT_PERCENTILE, _STEADY_PERCENTILE = 20, 50
"""Of the held-out clips' knownness. Hiss sounds much like rain to a head that never met it, so rain has to be surer."""
_BACKGROUND_NEIGHBOURS = 15


class Classes(NamedTuple):
    claims: list[list[Claim]]
    """By window."""
    logits: Floats
    """[windows, views, classes]; minus infinity where a class can't be named."""
    thresholds: Floats
    is_sound: Bools
    """By window: whether there is more than background, whatever it is."""
    is_strange: Bools
    """[windows, views]: whether a sound there is unknown if no class explains it."""
    is_novel: Bools
    """[windows, views]: whether it holds something unknown even beside a detection."""


def find_classes(heard: HeardWindows, context: Floats, views: Views, bundle: Bundle, thresholds: Floats) -> Classes:
    gate, is_sound = sounds(heard, views, bundle.gate)
    if isinstance(bundle.rule, Detectors):
        return _by_view(heard, context, views, bundle, bundle.rule, thresholds, gate, is_sound)
    return _by_window(heard, views, bundle, bundle.rule, thresholds, gate, is_sound)


def sounds(heard: HeardWindows, views: Views, gate: Gate) -> tuple[Floats, Bools]:
    """Each window's logit of being background, and whether something in it stands out or drones."""
    logits = gate(heard.embeddings[:, 0], heard.records["profile"])
    return logits, views.stands_out | (
        profile.is_steady(heard.records["profile"]) & (logits <= 0) & ~views.is_silent_tail
    )


def may_name(heard: HeardWindows, views: Views, species: np.ndarray, calls: Bools) -> Bools:
    """[windows, views, classes]. Silence and hum are no class, and a tail doesn't repeat the call before it."""
    profiles, is_species = heard.records["profile"], species >= 0
    is_nothing = np.where(
        is_species, profiles[:, [profile.LEVEL]] < profile.FLAT_DBFS, profile.is_silence_or_hum(profiles)[:, None]
    )
    is_earlier = (views.is_tail[:, None] & ~views.calling)[..., None] & calls & ~is_species
    return views.own[..., None] & ~is_nothing[:, None] & ~is_earlier


def has_trace(heard: HeardWindows, views: Views) -> Bools:
    """[windows, views]: whether it can be told from noise at all."""
    is_audible = (heard.records["salience"].max(1) >= salience.TRACE) & ~views.is_tail
    return views.own & (is_audible & (heard.records["profile"][:, profile.LEVEL] >= profile.FLAT_DBFS))[:, None]


def explaining(passed: Bools, calibration: Calibration) -> Bools:
    """[windows, views]. Rain or an engine doesn't account for a call that stands out from it."""
    return np.asarray((passed & calibration.calls).any(2))


def _by_view(
    heard: HeardWindows,
    context: Floats,
    views: Views,
    bundle: Bundle,
    rule: Detectors,
    thresholds: Floats,
    gate: Floats,
    is_sound: Bools,
) -> Classes:
    calibration, is_background = rule.calibration, np.array(bundle.labels) == BACKGROUND
    logits, novelty = rule(
        heard.embeddings, own_logits(heard, context, views.own, calibration.species, calibration.classifier)
    )
    logits = np.where(may_name(heard, views, calibration.species, calibration.calls), logits, -np.inf)
    is_background_like = (gate > 0)[:, None] & ~(views.stands_out[:, None] & calibration.calls)
    passed = (logits >= thresholds) & ~(is_background_like[:, None] & (logits < calibration.steady_thresholds))
    claims: list[list[Claim]] = [[] for _ in range(len(heard))]
    for row, number in zip(*np.nonzero(passed.any(1) & ~is_background), strict=True):
        names, within = (bundle.labels[number], bundle.scientific_names[number]), passed[row, :, number]
        scores = float(logits[row, :, number].max()), float(thresholds[number])
        claims[row].append(Claim(*names, *scores, within, bool(calibration.calls[number])))
    empty, alone, with_detection, faint = calibration.novelty_thresholds
    is_strange = (novelty >= np.where(list(map(bool, claims)), alone, empty)[:, None]) & ~passed[
        :, :, is_background
    ].any(2)
    is_novel = (novelty >= with_detection) & views.sounding & is_sound[:, None] | (novelty >= faint) & has_trace(
        heard, views
    )
    return Classes(claims, logits, thresholds, is_sound | is_novel.any(1), is_strange & is_sound[:, None], is_novel)


def _by_window(
    heard: HeardWindows, views: Views, bundle: Bundle, rule: Rule, thresholds: Floats, gate: Floats, is_sound: Bools
) -> Classes:
    """As published: a window has one class, or none."""
    memory, whole, rows = bundle.memory, heard.embeddings[:, 0], np.arange(len(heard))
    assert isinstance(memory, Examples)
    knownness, nearest = rule(whole)
    threshold, is_background = thresholds[nearest], np.array(bundle.labels)[nearest] == BACKGROUND
    calls = np.array([memory.calling_labels.get(label, True) for label in bundle.labels])[nearest]

    is_sound = is_sound & (views.stands_out | ~is_background)
    for row in np.flatnonzero(is_sound & is_background & (knownness >= threshold)):
        is_sound[row] = not _background_calls_near(memory, whole[row])

    # The threshold was set on whole windows that hold a sound. A steady one has to be clearer.
    confident = np.maximum(threshold, bundle.calibration[_CONFIDENT_PERCENTILE])
    overruling = np.where(calls, confident, bundle.calibration[_STEADY_PERCENTILE])
    passes = (gate <= 0) | (views.stands_out & calls) | ((knownness >= overruling) & (gate < np.inf))
    agrees = ((rule.cue_scorer.logits(heard.embeddings[:, 1:]).argmax(2) == nearest[:, None]) & views.own).any(1)
    is_earlier = views.is_silent_tail | (views.is_tail & calls & ~(views.stands_out & agrees))

    everywhere = np.ones_like(views.own)
    claims: list[list[Claim]] = [[] for _ in rows]
    for row in np.flatnonzero((knownness >= threshold) & ~is_background & passes & ~is_earlier):
        # The class speaks for the whole window, unless the gate took the window for background.
        scores, explains = (float(knownness[row]), float(threshold[row])), bool(calls[row] or gate[row] <= 0)
        claims[row].append(Claim(bundle.labels[nearest[row]], None, *scores, everywhere[row], explains))
    logits = np.full((*everywhere.shape, len(thresholds)), -np.inf)
    logits[rows, :, nearest] = knownness[:, None]
    return Classes(claims, logits, thresholds, is_sound, everywhere, ~everywhere)


def _background_calls_near(memory: Examples, embedding: Floats) -> bool:
    """Whether the most similar background examples have sounds that stand out. If not, a window that has one is a
    faint call over background, which the head can't be trusted to notice."""
    directions, calling, centre = memory.background
    similar = np.argsort(-directions @ unit(embedding - centre))[:_BACKGROUND_NEIGHBOURS]
    return bool(len(similar) and calling[similar].mean() >= 0.5)
