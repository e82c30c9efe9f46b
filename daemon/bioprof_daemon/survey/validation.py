"""Checking a species by ear: which detections to listen to, and what the answers say about all of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bioprof_daemon.store import labels
from bioprof_daemon.store.blocks import REVIEWS, UNDATED
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey.survey import DAY_S, Filter, Rows, Survey, clock
from bioprof_model.openset.logistic import Evidence, fit_logistic
from bioprof_model.support.arrays import Bools, Floats, Ints, logit, sigmoid

ENOUGH = 20
"""Answers, before a threshold is offered."""
_BAND_EDGES = logit(np.array([0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95]))
_BANDS = len(_BAND_EDGES) + 1
_CANDIDATES = 400
"""A band's lowest lots, among which the next are sought."""


class Answers(NamedTuple):
    is_right: Bools
    knownness: Floats
    site: Ints


@dataclass(frozen=True)
class Estimate:
    """Each figure is None until the answers allow it."""

    detections: int
    right: int
    wrong: int
    precision: float | None = None
    interval: tuple[float, float] | None = None
    """95%."""
    curve: tuple[float, float] | None = None
    """The intercept and slope that turn knownness into the logit of being right (Wood and Kahl, 2024)."""
    lowest_score: float | None = None
    highest_score: float = 1

    def threshold(self, wanted: float) -> float | None:
        """The score from which each detection is right with at least that probability."""
        if not self.curve or self.lowest_score is None:
            return None
        intercept, slope = self.curve
        if intercept + slope * logit(self.lowest_score) >= logit(wanted):
            return float(np.floor(1000 * self.lowest_score) / 1000)
        score = float(np.ceil(1000 * sigmoid((logit(wanted) - intercept) / slope)) / 1000) if slope > 1e-6 else 1
        return score if score < self.highest_score else None


def sample_name(chosen: Filter) -> str:
    """A sample is of some sites and dates, and says nothing about others."""
    places = [sorted(own) for own in (chosen.sites, chosen.sources, chosen.recorders)]
    return json.dumps([*places, str(chosen.since), str(chosen.until)])


def population(survey: Survey, chosen: Filter, name: str) -> Rows:
    """The model's own detections of this name, whatever their scores and answers."""
    reviews = tuple(review for review in REVIEWS if review != "corrected")
    return survey.rows(replace(chosen, names=(name,), least=-np.inf, most=np.inf, reviews=reviews, deployed_only=True))


def draw(rows: Rows, count: int) -> list[int]:
    """The next of the sample: from each band of scores in turn. The same detections always give the same order.

    Within a band, a site's share is the square root of its number there, so that small sites are heard too.
    """
    bands, queues = np.searchsorted(_BAND_EDGES, rows.knownness, "right"), []
    for band in range(_BANDS):
        own = np.flatnonzero((bands == band) & (rows.audible | rows.answered))
        sizes, done = np.bincount(rows.site[own]), int(rows.answered[own].sum())
        # A lot is uniform, so these hold each site's first detections by lot, as many as it could be asked for.
        reach = 4 * (_CANDIDATES + done) * np.sqrt(sizes) / max(np.sqrt(sizes).sum(), 1) + 12
        own = own[rows.lot[own] < (2**32 * reach / sizes.clip(min=1))[rows.site[own]]]
        own = own[np.lexsort((rows.lot[own], rows.site[own]))]
        sites = rows.site[own]
        firsts = np.searchsorted(sites, sites)
        turns = (np.arange(len(own)) - firsts + rows.lot[own[firsts]] % 1024 / 1024) / np.sqrt(sizes[sites])
        own = own[np.argsort(turns, kind="stable")]
        queues += [
            (done + turn, -band, seq) for turn, seq in enumerate(rows.seq[own[~rows.answered[own]][:count]].tolist())
        ]
    return [seq for *_, seq in sorted(queues)[:count]]


def estimate(rows: Rows, answers: Answers) -> Estimate:
    """Answers about lower scores than any detection now has still shape the curve, but not the precision."""
    right, count = int(answers.is_right.sum()), len(answers.is_right)
    found = Estimate(len(rows.seq), right, count - right)
    if not count or not len(rows.seq):
        return found
    lowest = float(rows.knownness.min())
    found = replace(found, curve=_curve(answers) if count >= ENOUGH else None, lowest_score=float(sigmoid(lowest)))
    found = replace(found, highest_score=float(sigmoid(rows.knownness.max())))
    is_current = answers.knownness >= lowest - 1e-3
    weights, unheard = _weights(rows, Answers._make(own[is_current] for own in answers))
    if not weights.any():
        return found
    from scipy.special import betaincinv

    # The interval is Clopper and Pearson's, for as many equal answers as these weighted ones are worth.
    share, size = float(weights @ answers.is_right[is_current] / weights.sum()), weights.sum() ** 2 / (weights**2).sum()
    low = betaincinv(size * share, size * (1 - share) + 1, 0.025) if share > 1e-9 else 0
    high = betaincinv(size * share + 1, size * (1 - share), 0.975) if share < 1 - 1e-9 else 1
    return replace(found, precision=share, interval=(float(low * (1 - unheard)), float(high * (1 - unheard) + unheard)))


def answers_of(db: Database, survey: Survey, chosen: Filter, name: str) -> Answers:
    """Those about the scores of the bundle that is served. Another's scores mean something else."""
    rows = [row for row in labels.answers(db, sample_name(chosen), name) if row["is_right"] is not None]
    bundle = (db.fact("serving") or {}).get("bundle")
    rows, names = [row for row in rows if row["bundle"] == bundle], survey.site_names
    return Answers(
        np.array([row["is_right"] for row in rows], bool),
        np.array([row["knownness"] for row in rows], np.float32),
        np.array([names.index(row["site"]) if row["site"] in names else -1 for row in rows], int),
    )


def validated(db: Database, survey: Survey, chosen: Filter) -> dict[str, tuple[Estimate, Answers]]:
    """Each name that has answers for these sites and dates."""
    found = {}
    for name in sorted({row["about"] for row in labels.answers(db, sample_name(chosen))}):
        rows = population(survey, chosen, name)
        if len((answers := answers_of(db, survey, chosen, name)).is_right) and (
            not chosen.names or name in chosen.names
        ):
            found[name] = estimate(rows, answers), answers
    return found


def presence(survey: Survey, chosen: Filter, name: str, count: int, unheard: Sequence[int] = ()) -> dict[str, Any]:
    """For each site and day without a yes, the best detections that nobody has judged."""
    rows = survey.rows(replace(chosen, names=(name,), reviews=REVIEWS, deployed_only=True))
    rows = Rows(*(own[rows.minute != UNDATED] for own in rows))
    days = rows.minute // (DAY_S // 60)
    first, span = (int(days.min()), int(days.max() - days.min()) + 1) if len(days) else (0, 1)
    cells = rows.site * span + days - first
    size = int(cells.max(initial=-1)) + 1
    is_waiting = (rows.review == 0) & rows.audible & ~np.isin(rows.seq, unheard)
    heard, present, waiting = (
        np.bincount(cells[own], minlength=size) > 0 for own in (slice(None), np.isin(rows.review, (1, 2)), is_waiting)
    )
    names, undecided = survey.site_names, np.flatnonzero(waiting & ~present)
    ranks = np.argsort(np.argsort(names))
    queue = []
    for cell in undecided[np.lexsort((undecided % span, ranks[undecided // span]))][:count].tolist():
        own = np.flatnonzero((cells == cell) & is_waiting)
        best: Sequence[int] = rows.seq[own[np.argsort(-rows.knownness[own], kind="stable")[:3]]].tolist()
        queue.append({"site": names[cell // span], "day": clock((first + cell % span) * DAY_S)[:10], "events": best})
    return {"days": int(heard.sum()), "present": int(present.sum()), "waiting": len(undecided), "queue": queue}


def _weights(rows: Rows, answers: Answers) -> tuple[Floats, float]:
    """How many detections each answer stands for, and the share of all that lie in bands without an answer."""
    bands, answered = (np.searchsorted(_BAND_EDGES, own.knownness, "right") for own in (rows, answers))
    sites = int(max(rows.site.max(), answers.site.max(initial=0))) + 2
    sizes, weights = (
        np.bincount(bands * sites + rows.site, minlength=_BANDS * sites).reshape(_BANDS, sites),
        np.zeros(len(answered)),
    )
    for band in np.unique(answered):
        own, roots = answered == band, np.sqrt(sizes[band])
        pace = own.sum() / max(roots.sum(), 1)
        for _ in range(20):  # a site that has been heard to its end leaves its turns to the others
            pace *= own.sum() / max(np.minimum(sizes[band], pace * roots).sum(), 1e-9)
        relative = np.maximum(1, roots[answers.site[own]] / min(pace, 1e9))
        weights[own] = relative / relative.sum() * sizes[band].sum()
    return weights, float(1 - weights.sum() / len(rows.seq) if weights.sum() < len(rows.seq) - 0.5 else 0)


def _curve(answers: Answers) -> tuple[float, float]:
    """A light penalty keeps it finite when a score happens to part the right from the wrong."""
    centre, everywhere = float(answers.knownness.mean()), np.ones((len(answers.is_right), 1, 1), bool)
    features = np.column_stack([np.ones(len(everywhere)), answers.knownness - centre])[:, None].astype(float)
    sides = [Evidence(everywhere, own[:, None].astype(float)) for own in (answers.is_right, ~answers.is_right)]
    lowest = np.array([[-np.inf], [0]])
    intercept, slope = fit_logistic(features, sides[0], sides[1], np.array([[0.1], [0.5]]), lowest=lowest)[:, 0]
    return float(intercept - slope * centre), float(slope)
