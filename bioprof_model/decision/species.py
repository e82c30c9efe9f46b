"""Naming species with the encoder's own classifier.

Three things make a view's logit: the highest that a part of the view gets, how much of that species the last two
minutes held, and how likely the species is at this place and season.
"""

from typing import NamedTuple

import numpy as np

from bioprof_model.arrays import Bools, Floats, logit, sigmoid
from bioprof_model.audio import profile, salience
from bioprof_model.decision.views import Claim
from bioprof_model.heard import Heard
from bioprof_model.species.expected import TYPICAL, Expected
from bioprof_model.species.names import Names

CONTEXT_S = 120
MIN_SCORE = 0.25
_SURE = 0.5
"""What plain BirdNET scores this highly is reported, whatever the context and the range say."""
_SURE_IN_NOISE = 0.7
"""What a species needs where there is no trace of a call. BirdNET gives plain hiss 0.6, and context would add to it."""
_WORTH_SUGGESTING = 0.1
_NO_CHANCE = -20.0


class Suggestion(NamedTuple):
    label: str
    scientific_name: str | None
    score: float
    views: Bools


class Species(NamedTuple):
    """What the classifier makes of one window."""

    claims: list[Claim]
    unexpected: list[Suggestion]
    """Species that it is sure of, and that are out of range."""
    nearest: list[str]
    """By view: the likeliest species."""
    knownness: list[float]
    threshold: float


def judge_species(
    heard: Heard, before: Heard | None, own: Bools, names: Names, expected: Expected, min_score: float | None
) -> list[Species]:
    """`heard` are windows of one recording, which follow `before`. Only the views in `own` can name anything."""
    records, threshold = heard.records, float(logit(MIN_SCORE if min_score is None else min_score))
    classes, plain = records["species"], records["plain_logits"].astype(float)
    own = own[..., None] & (records["profile"][:, profile.LEVEL, None, None] >= profile.FLAT_DBFS)
    is_featureless = (records["salience"].max(1) < salience.TRACE)[:, None] & names.is_species[classes]
    own = own & (~is_featureless[:, None] | (plain >= logit(_SURE_IN_NOISE)))
    likelihoods = expected.likelihoods[classes][:, None]
    is_expected, is_sure = likelihoods > 0, (plain >= logit(_SURE)) & own
    with np.errstate(divide="ignore"):
        logits = (records["peak_logits"] + _context(heard, before)[:, None]) / 2 + np.log(likelihoods / TYPICAL)
    is_noise = names.is_noise[classes] & ~profile.is_silence_or_hum(records["profile"])[:, None]  # hum is no engine
    is_nameable = is_expected | is_noise[:, None]
    logits = np.maximum(np.where(is_sure & is_nameable, np.maximum(logits, plain), logits), _NO_CHANCE)
    passed = (logits >= threshold) & own
    unexpected = is_sure & ~is_expected & names.is_species[classes][:, None]

    likeliest = np.where(is_expected.any(2, keepdims=True), logits, plain - 99 * ~names.is_species[classes][:, None])
    best = np.take_along_axis(classes, likeliest.argmax(2), 1).tolist()
    found = [
        Species([], [], [names.labels[number] for number in numbers], knownness, threshold)
        for numbers, knownness in zip(best, logits.max(2).tolist(), strict=True)
    ]
    for row, place in zip(*np.nonzero(passed.any(1)), strict=True):
        number, views = classes[row, place], passed[row, :, place]
        label, knownness = names.labels[number], float(logits[row, views, place].max())
        found[row].claims.append(Claim(label, names.scientific[number], knownness, threshold, views, label != "engine"))
    for row, place in zip(*np.nonzero(unexpected.any(1)), strict=True):
        number, views = classes[row, place], unexpected[row, :, place]
        score = float(sigmoid(plain[row, views, place].max()))
        found[row].unexpected.append(Suggestion(names.labels[number], names.scientific[number], score, views))
    return found


def suggest(record: np.void, views: Bools, names: Names, taken: set[str]) -> Suggestion | None:
    """Plain BirdNET's best species for these views of one window, other than those already `taken`."""
    scores = sigmoid(record["plain_logits"][views].max(0).astype(float))
    likely = np.flatnonzero(scores >= _WORTH_SUGGESTING)
    for place in likely[np.argsort(-scores[likely], kind="stable")]:
        if names.is_species[number := record["species"][place]] and names.labels[number] not in taken:
            return Suggestion(names.labels[number], names.scientific[number], float(scores[place]), views)
    return None


def _context(heard: Heard, before: Heard | None) -> Floats:
    """[windows, kept species]: the logit of each one's mean score in its channel, over the last `CONTEXT_S`.

    Only the past counts, so live audio and files are decided alike and at once. Each sum is taken in the same order
    however the windows are batched, so that neither a restart nor a replay changes a digit.
    """
    records = Heard.join([before, heard]).records if before else heard.records
    present, columns = np.unique(records["species"], return_inverse=True)
    columns = columns.reshape(len(records), -1)
    scores, offsets_s = sigmoid(records["peak_logits"].astype(float)).mean(1), records["offset_s"]
    table = np.zeros((len(records), len(present)))
    np.put_along_axis(table, columns, scores, 1)
    means = np.empty_like(scores)
    for channel in np.unique(records["channel"]):
        rows = np.flatnonzero(records["channel"] == channel)
        totals, counts = scores[rows], np.ones(len(rows))
        for lag in range(1, len(rows)):
            is_near = offsets_s[rows[lag:]] - offsets_s[rows[:-lag]] <= CONTEXT_S
            if not is_near.any():
                break
            totals[lag:] += table[rows[:-lag, None], columns[rows[lag:]]] * is_near[:, None]
            counts[lag:] += is_near
        means[rows] = totals / counts[:, None]
    return logit(means[len(records) - len(heard) :].clip(1e-9, 1 - 1e-9))
