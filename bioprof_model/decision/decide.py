"""Putting classes, species and the gate together: what is named in a window, and what is left unexplained."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bioprof_model.audio import profile
from bioprof_model.decision.classes import Classes, find_classes
from bioprof_model.decision.species import (
    CONTEXT_S,
    Species,
    Suggestion,
    context_logits,
    name_species,
    suggest,
    with_range,
)
from bioprof_model.decision.verdict import Detection, Unknown, Verdict
from bioprof_model.decision.views import Claim, Views
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected
from bioprof_model.support.arrays import Bools, Floats, sigmoid

VERSION = 2
"""Raise it when a change here alters any decision, so that `bioprof reanalyse` decides again."""
_NO_CHANCE = -20.0


class Stretch(NamedTuple):
    """Consecutive windows of one recording."""

    heard: HeardWindows
    before: HeardWindows | None = None
    """The windows that came just before, from `context_after`."""
    expected: Expected | None = None
    """The species to name. With None, only the bundle's classes are."""
    context: Floats | None = None
    """In place of `before`, for windows that have been taken out of their recordings: their `context_logits`."""


def context_after(stretch: Stretch) -> HeardWindows:
    """What the recording's next stretch needs as its `before`."""
    heard = HeardWindows.join([stretch.before, stretch.heard]) if stretch.before else stretch.heard
    offsets_s = heard.records["offset_s"]
    return heard[offsets_s >= offsets_s[-1] - CONTEXT_S]


def decide(stretches: Sequence[Stretch], model: Model) -> list[Verdict]:
    """A verdict for each window, in order. It depends on nothing else, and not on how the windows are batched."""
    if not stretches:
        return []
    heard = HeardWindows.join([stretch.heard for stretch in stretches])
    views = Views(heard, model.encoder)
    contexts = [_context(stretch, model) for stretch in stretches]
    species: list[Species | None] = []
    for place, (own, _, expected, _) in enumerate(stretches):
        if expected and model.names:
            rows = views.own[len(species) : len(species) + len(own)]
            species += name_species(own, contexts[place], rows, expected, model)
            if model.bundle and len(seasonal := model.bundle.seasonal_species):
                contexts[place] = with_range(own, contexts[place], expected, seasonal)
        else:
            species += [None] * len(own)
    bundle = model.bundle
    classes = find_classes(heard, np.concatenate(contexts), views, bundle, model.class_thresholds) if bundle else None
    return [_Window(heard, views, row, classes, named, model).verdict() for row, named in enumerate(species)]


def _context(stretch: Stretch, model: Model) -> Floats:
    if stretch.context is not None:
        return stretch.context
    heard = stretch.heard
    return (
        context_logits(heard, stretch.before) if model.names_species else np.zeros((len(heard), heard.layout.species))
    )


class _Window:
    def __init__(
        self,
        heard: HeardWindows,
        views: Views,
        row: int,
        classes: Classes | None,
        species: Species | None,
        model: Model,
    ) -> None:
        self._record, self._embeddings = heard.records[row], heard.embeddings[row]
        self._views, self._row, self._classes, self._species, self._model = views, row, classes, species, model
        self._offset_s = float(self._record["offset_s"])
        self._claims = _merged([*(classes.claims[row] if classes else ()), *(species.claims if species else ())])

    def verdict(self) -> Verdict:
        detections = [self._detection(claim) for claim in self._claims]
        unknowns = list(self._unknowns())
        best = self._claims[0] if detections else None
        return Verdict(
            "known" if detections else "unknown" if unknowns else "background",
            *((best.label, best.knownness, best.threshold) if best else self._nearest(None)),
            detections[1].label if detections[1:] else None,
            self._offset_s,
            float(self._record["duration_s"]),
            int(self._record["channel"]),
            float(self._record["profile"][profile.LEVEL]),
            self._embeddings[0],
            detections,
            unknowns,
        )

    def _detection(self, claim: Claim) -> Detection:
        score, views = float(sigmoid(claim.knownness)), claim.views
        place = *self._extent(views), self._embedding(views)
        return Detection(claim.label, claim.scientific_name, score, claim.knownness, claim.threshold, *place)

    def _unknowns(self) -> Iterator[Unknown]:
        """One for each species that is out of range, and one for whatever else no class explains."""
        unexpected = self._species.unexpected if self._species else []
        for suggestion in sorted(unexpected, key=lambda suggestion: -suggestion.score):
            if not any(_is_same_class(claim, suggestion) for claim in self._claims):
                yield self._unknown(suggestion.views, suggestion)
        if (views := self._unexplained(unexpected)) is not None:
            names, taken = self._model.names, {own.label for own in self._claims} | {own.label for own in unexpected}
            yield self._unknown(views, suggest(self._record, views, names, taken) if names else None)

    def _unexplained(self, unexpected: list[Suggestion]) -> Bools | None:
        """The views that hold a sound which nothing accounts for, if any do."""
        views, row, classes = self._views, self._row, self._classes
        if not (classes.is_sound[row] if classes else views.stands_out[row]):
            return None
        if self._claims or unexpected:
            left = views.left_over(self._explained(self._claims, unexpected), row)
        else:
            left = views.sounding[row]
        if classes:  # a bundle has never met the species that only BirdNET names, so its surprise at them is no news
            named = self._explained(self._species.claims, unexpected) if self._species else np.zeros_like(left)
            left = (left & classes.is_strange[row]) | (classes.is_novel[row] & ~named)
        return left if left.any() else None

    def _explained(self, claims: list[Claim], unexpected: list[Suggestion]) -> Bools:
        explained = np.zeros_like(self._views.calling[self._row])
        for within in [own.views for own in claims if own.explains_calls] + [own.views for own in unexpected]:
            explained |= within
        if self._species:  # a bird that is named in one view accounts for another in which it is the likeliest
            labels = {claim.label for claim in claims}
            explained |= np.array([nearest in labels for nearest in self._species.nearest])
        return explained

    def _unknown(self, views: Bools, suggestion: Suggestion | None) -> Unknown:
        # With nothing else in it, a bundle's unknown is the whole window.
        is_whole = not self._species and not self._claims
        extent = (self._offset_s, float(self._record["duration_s"])) if is_whole else self._extent(views)
        nearest, knownness, threshold = self._nearest(None if is_whole else views)
        nearest = suggestion.label if suggestion and self._species else nearest
        return Unknown(nearest, knownness, threshold, *extent, self._embedding(views), *(suggestion or ())[:3])

    def _nearest(self, views: Bools | None) -> tuple[str, float, float]:
        """For some views or the whole window, the class that came closest: its label, knownness and threshold."""
        if species := self._species:
            among = range(len(species.nearest)) if views is None else np.flatnonzero(views)
            view = max(among, key=species.knownness.__getitem__)
            return species.nearest[view], species.knownness[view], species.thresholds[view]
        classes, bundle = self._classes, self._model.bundle
        assert classes is not None
        assert bundle is not None
        logits = classes.logits[self._row, slice(None) if views is None else views].max(0)
        taken = {BACKGROUND, *(claim.label for claim in self._claims)}
        number = int(np.argmax(logits - classes.thresholds - [1e6 * (label in taken) for label in bundle.labels]))
        knownness = logits[number] if logits[number] > -np.inf else _NO_CHANCE
        return bundle.labels[number], float(knownness), float(classes.thresholds[number])

    def _extent(self, views: Bools) -> tuple[float, float]:
        """The offset and duration from the first of these views to the last."""
        start_s, end_s = self._views.starts_s[self._row, views].min(), self._views.ends_s[self._row, views].max()
        return self._offset_s + float(start_s), float(end_s - start_s)

    def _embedding(self, views: Bools) -> Floats:
        """The views' mean, with the most weight on those in which something stands out most."""
        weights = (self._views.salience[self._row] + np.float32(1e-3)) * views
        return ((weights / weights.sum())[:, None] * self._embeddings[1:]).sum(0)


def _merged(claims: list[Claim]) -> list[Claim]:
    """The surest first. A trained class that is called as one of BirdNET's species is one detection with it."""
    kept: list[Claim] = []
    for claim in sorted(claims, key=lambda claim: -claim.knownness) if len(claims) > 1 else claims:
        for place, surer in enumerate(kept):
            if _is_same_class(claim, surer):
                named = claim if claim.scientific_name else surer
                kept[place] = named._replace(
                    knownness=surer.knownness, threshold=surer.threshold, views=surer.views | claim.views
                )
                break
        else:
            kept.append(claim)
    return kept


def _is_same_class(one: Claim, other: Claim | Suggestion) -> bool:
    if one.scientific_name and other.scientific_name:
        return one.scientific_name == other.scientific_name
    trained, species = (other, one) if one.scientific_name else (one, other)
    spellings = (species.label, species.scientific_name or "", f"{species.scientific_name}_{species.label}")
    return trained.label.casefold() in map(str.casefold, spellings)
