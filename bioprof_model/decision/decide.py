"""Putting classes, species and the gate together: what is named in a window, and what is left unexplained."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bioprof_model.arrays import Bools, Floats, sigmoid
from bioprof_model.audio import profile
from bioprof_model.decision.classes import Classes, judge_classes
from bioprof_model.decision.species import CONTEXT_S, Species, Suggestion, judge_species, suggest
from bioprof_model.decision.verdict import Detection, Unknown, Verdict
from bioprof_model.decision.views import Claim, Views
from bioprof_model.heard import Heard
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected

VERSION = 1
"""Raise it when a change here alters any decision, so that `bioprof reanalyse` decides again."""


class Stretch(NamedTuple):
    """Consecutive windows of one recording."""

    heard: Heard
    before: Heard | None = None
    """The windows that came just before, from `context_after`."""
    expected: Expected | None = None
    """The species to name. With None, only the bundle's classes are."""


def context_after(stretch: Stretch) -> Heard:
    """What the recording's next stretch needs as its `before`."""
    heard = Heard.join([stretch.before, stretch.heard]) if stretch.before else stretch.heard
    offsets_s = heard.records["offset_s"]
    return heard[offsets_s >= offsets_s[-1] - CONTEXT_S]


def decide(stretches: Sequence[Stretch], model: Model) -> list[Verdict]:
    """A verdict for each window, in order. It depends on nothing else, and not on how the windows are batched."""
    if not stretches:
        return []
    heard = Heard.join([stretch.heard for stretch in stretches])
    views = Views(heard, model.encoder.views_s)
    classes = judge_classes(heard, views, model.bundle, model.min_score) if model.bundle else None
    species: list[Species | None] = []
    for own, before, expected in stretches:
        if expected and model.names:
            rows = views.own[len(species) : len(species) + len(own)]
            species += judge_species(own, before, rows, model.names, expected, model.min_score)
        else:
            species += [None] * len(own)
    return [_Window(heard, views, row, classes, named, model).verdict() for row, named in enumerate(species)]


class _Window:
    def __init__(
        self, heard: Heard, views: Views, row: int, classes: Classes | None, species: Species | None, model: Model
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
        if not self._claims and not unexpected:
            return next(own for own in (views.calling[row], views.own[row], ~views.own[row]) if own.any())
        explained = np.zeros_like(views.calling[row])
        for within in [own.views for own in self._claims if own.explains_calls] + [own.views for own in unexpected]:
            explained |= within
        if self._species:  # a bird that is named in one view accounts for another in which it is the likeliest
            labels = {claim.label for claim in self._claims}
            explained |= np.array([nearest in labels for nearest in self._species.nearest])
        if classes and self._claims:
            explained |= (classes.view_knownness[row] >= classes.threshold) & any(
                claim.explains_calls for claim in self._claims
            )
        left = views.calls[row] & ~views.steps[row, explained].any(0)
        holding = views.steps[row][:, left].any(1)
        return holding if holding.any() else None

    def _unknown(self, views: Bools, suggestion: Suggestion | None) -> Unknown:
        # A bundle judges a window as a whole, so with nothing else in it, its unknown is the whole window.
        is_whole = not self._species and not self._claims
        extent = (self._offset_s, float(self._record["duration_s"])) if is_whole else self._extent(views)
        nearest, knownness, threshold = self._nearest(None if is_whole else views)
        nearest = suggestion.label if suggestion and self._species else nearest
        return Unknown(nearest, knownness, threshold, *extent, self._embedding(views), *(suggestion or ())[:3])

    def _nearest(self, views: Bools | None) -> tuple[str, float, float]:
        """The most similar class for some views or the whole window, with its knownness and threshold."""
        if species := self._species:
            among = range(len(species.nearest)) if views is None else np.flatnonzero(views)
            view = max(among, key=species.knownness.__getitem__)
            return species.nearest[view], species.knownness[view], species.threshold
        classes, row = self._classes, self._row
        assert classes is not None
        if views is not None and not np.isnan(scores := classes.view_knownness[row, views]).all():
            view = np.flatnonzero(views)[np.nanargmin(scores)]
            return classes.view_nearest[row][view], float(np.nanmin(scores)), classes.threshold
        return classes.nearest[row], float(classes.knownness[row]), classes.threshold

    def _extent(self, views: Bools) -> tuple[float, float]:
        """The offset and duration from the first of these views to the last."""
        start_s, end_s = self._views.starts_s[self._row, views].min(), self._views.ends_s[self._row, views].max()
        return self._offset_s + float(start_s), float(end_s - start_s)

    def _embedding(self, views: Bools) -> Floats:
        """The views' mean, with the most weight on those in which something stands out most."""
        weights = (self._views.excess[self._row].max(1) + np.float32(1e-3)) * views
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
