"""Naming species with the encoder's own classifier.

Three things make a view's logit: the highest that a part of the view gets, how much of that species the last two
minutes held, and how likely the species is at this place and season.
"""

from typing import NamedTuple

import numpy as np

from bioprof_model.audio import profile, salience
from bioprof_model.decision.views import Claim
from bioprof_model.encoders import Encoder
from bioprof_model.heard import HeardWindows
from bioprof_model.model import Model
from bioprof_model.species.expected import LEAST, TYPICAL, Expected
from bioprof_model.species.names import Names
from bioprof_model.support.arrays import Bools, Floats, Ints, logit, sigmoid, times

CONTEXT_S = 120
_SURE = 0.5
"""What plain BirdNET scores this highly is reported, whatever the context and the range say."""
_SURE_IN_NOISE = 0.7
"""What a species needs where there is no trace of a call. BirdNET gives plain hiss 0.6, and context would add to it."""
_WORTH_SUGGESTING = 0.1
_NO_CHANCE = -20.0
_PEAK_GAIN = 2.0
"""How far a faint species' logit, from its peak and its context, usually lies over its plain one."""
_MOST_IN_NOISE = -2.0
"""What a trained species starts from where there is no trace of a call. Likeness to its examples must add the rest."""
NO_SPECIES = -5.0
"""Where the logit of a class that the encoder doesn't know starts from."""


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
    thresholds: list[float]


class OwnLogits(NamedTuple):
    """By window, view and kept species: what the classifier says, wherever the recording was made."""

    blended: Floats
    plain: Floats
    counts: Bools
    """Whether the view may name that species."""

    @classmethod
    def of(cls, heard: HeardWindows, context: Floats, own: Bools, is_species: Bools | bool) -> "OwnLogits":
        records, plain = heard.records, heard.records["plain_logits"].astype(float)
        counts = own[..., None] & (records["profile"][:, profile.LEVEL, None, None] >= profile.FLAT_DBFS)
        is_featureless = (records["salience"].max(1) < salience.TRACE)[:, None] & is_species
        counts = counts & (~is_featureless[:, None] | (plain >= logit(_SURE_IN_NOISE)))
        return cls((records["peak_logits"] + context[:, None]) / 2, plain, counts)

    @property
    def is_sure(self) -> Bools:
        return (self.plain >= logit(_SURE)) & self.counts


def own_logits(heard: HeardWindows, context: Floats, own: Bools, species: Ints, classifier: Floats) -> Floats:
    """[windows, views, classes]: where the logits of trained classes start from.

    `classifier`, from `classifier_of`, serves for a species that isn't among those that are kept of a window.
    """
    starts = np.full((*own.shape, len(species)), NO_SPECIES)
    if (species >= 0).any():
        rough = times(heard.embeddings[:, 1:].astype(float), classifier[:, :-1].T) + classifier[:, -1]
        least_kept = heard.records["peak_logits"].max(1).min(1).astype(float)[:, None, None]
        starts = np.where(species < 0, NO_SPECIES, np.minimum(rough + _PEAK_GAIN, least_kept))
        logits = OwnLogits.of(heard, context, own, True)
        blended = np.where(logits.is_sure, np.maximum(logits.blended, logits.plain), logits.blended)
        blended = np.where(logits.counts, blended, np.minimum(blended, _MOST_IN_NOISE))
        rows, places, classes = np.nonzero(heard.records["species"][:, :, None] == species)
        starts[rows, :, classes] = blended[rows, :, places]
    return starts.clip(min=_NO_CHANCE)


def classifier_of(encoder: Encoder, species: Ints, dimensions: int) -> Floats:
    """[classes, dimensions + 1]: the encoder's own weights and bias for each species, where it has them."""
    rows = np.zeros((len(species), dimensions + 1), np.float32)
    rows[:, -1] = NO_SPECIES - _PEAK_GAIN
    if (species >= 0).any() and encoder.classifier:
        rows[species >= 0] = np.column_stack([part[species[species >= 0]] for part in encoder.classifier])
    return rows


def with_range(heard: HeardWindows, context: Floats, expected: Expected, species: Ints) -> Floats:
    """`context`, shifted so that the logits of these `species` follow their likelihood, as if untrained."""
    kept = heard.records["species"]
    return context + np.isin(kept, species) * 2 * np.log(expected.likelihoods[kept].clip(min=LEAST) / TYPICAL)


def name_species(heard: HeardWindows, context: Floats, own: Bools, expected: Expected, model: Model) -> list[Species]:
    """Only the views in `own` can name anything. A species that the bundle has been trained on is left to that."""
    names, records, classes = model.names, heard.records, heard.records["species"]
    assert names is not None
    own_logits = OwnLogits.of(heard, context, own, names.is_species[classes])
    plain, is_sure, thresholds = own_logits.plain, own_logits.is_sure, model.species_thresholds[classes][:, None]
    likelihoods, is_untrained = expected.likelihoods[classes][:, None], ~model.is_trained[classes][:, None]
    is_expected = likelihoods > 0
    with np.errstate(divide="ignore"):
        logits = own_logits.blended + np.log(likelihoods / TYPICAL)
    is_noise = names.is_noise[classes] & ~profile.is_silence_or_hum(records["profile"])[:, None]  # hum is no engine
    is_nameable = is_expected | is_noise[:, None]
    logits = np.maximum(np.where(is_sure & is_nameable, np.maximum(logits, plain), logits), _NO_CHANCE)
    logits = np.where(is_untrained, logits, _NO_CHANCE)
    passed = (logits >= thresholds) & own_logits.counts
    unexpected = is_sure & ~is_expected & names.is_species[classes][:, None] & is_untrained

    likeliest = np.where(is_expected.any(2, keepdims=True), logits, plain - 99 * ~names.is_species[classes][:, None])
    best = np.take_along_axis(classes, likeliest.argmax(2), 1)
    by_window = best.tolist(), logits.max(2).tolist(), model.species_thresholds[best].tolist()
    found = [
        Species([], [], [names.labels[number] for number in numbers], knownness, needed)
        for numbers, knownness, needed in zip(*by_window, strict=True)
    ]
    for row, place in zip(*np.nonzero(passed.any(1)), strict=True):
        number, views = classes[row, place], passed[row, :, place]
        label, knownness = names.labels[number], float(logits[row, views, place].max())
        threshold = float(thresholds[row, 0, place])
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


def context_logits(heard: HeardWindows, before: HeardWindows | None) -> Floats:
    """[windows, kept species]: the logit of each one's mean score in its channel, over the last `CONTEXT_S`.

    Only the past counts, so live audio and files are decided alike and at once. Each sum is taken in the same order
    however the windows are batched, so that neither a restart nor a replay changes a digit.
    """
    if not heard.layout.species:
        return np.zeros((len(heard), 0))
    records = HeardWindows.join([before, heard]).records if before else heard.records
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
