"""A survey as tables: detection histories, and a summary of species."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bioprof_daemon.store.blocks import UNDATED
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import validation
from bioprof_daemon.survey.survey import DAY_S, Filter, Survey, clock, score_of

SPECIES_COLUMNS = (
    *("label", "scientific_name", "detections", "confirmed", "rejected", "sites", "site_days", "first", "last"),
    *("best_score", "validated", "precision", "precision_low", "precision_high"),
)


class Histories:
    """In the wide layout of R's `unmarked`: a row a site, with `y.1`, `y.2` and so on, and then the covariates."""

    def __init__(self, survey: Survey, chosen: Filter, occasion_days: int) -> None:
        self._survey, self._chosen, self._days = survey, chosen, occasion_days
        self._first_day, self._effort_h = survey.effort(chosen, occasion_days)
        self._count = len(next(iter(self._effort_h.values()), ()))
        self._places = {own["site"]: own["place"].split(",") for own in survey.deployments(chosen) if own["place"]}

    @property
    def header(self) -> list[str]:
        y, effort, day = ([f"{name}.{number + 1}" for number in range(self._count)] for name in ("y", "effort", "date"))
        return ["site", *y, "latitude", "longitude", *effort, *day]

    def rows(self, name: str) -> Iterator[list[Any]]:
        found = self._survey.rows(replace(self._chosen, names=(name,)))
        dated, names = found.minute != UNDATED, self._survey.site_names
        occasions = (found.minute[dated] // (DAY_S // 60) - self._first_day) // self._days
        detected = np.zeros((len(names), self._count + 1), int)
        detected[found.site[dated], occasions.clip(0, self._count)] = 1
        dates = [clock((self._first_day + self._days * number) * DAY_S)[:10] for number in range(self._count)]
        for site, effort_h in self._effort_h.items():
            own = detected[names.index(site), :-1]
            history = [int(y) if hours or y else "" for y, hours in zip(own, effort_h, strict=True)]
            place = map(float, self._places[site]) if site in self._places else ("", "")
            yield [site, *history, *place, *effort_h.round(4).tolist(), *dates]


def species_summary(db: Database, survey: Survey, chosen: Filter) -> list[dict[str, Any]]:
    rejected = {own["name"]: own["detections"] for own in survey.species(replace(chosen, reviews=("rejected",)))}
    estimates, summary = validation.validated(db, survey, chosen), []
    for own in survey.species(chosen):
        rows, (found, _) = survey.rows(replace(chosen, names=(own["name"],))), estimates.get(own["name"], (None, None))
        dated = rows.minute != UNDATED
        days = len(np.unique(rows.site[dated].astype(int) << 32 | rows.minute[dated] // (DAY_S // 60)))
        counts = own["detections"], own["confirmed"], rejected.get(own["name"], 0), len(np.unique(rows.site)), days
        best = score_of(float(rows.knownness[rows.review != 2].max())) if (rows.review != 2).any() else None
        figures = (found.precision, *found.interval) if found and found.precision is not None and found.interval else ()
        checked = (
            found.right + found.wrong if found else 0,
            *((round(own, 3) for own in figures) if figures else [None] * 3),
        )
        values = own["name"], own["scientific_name"], *counts, own["first"], own["last"], best, *checked
        summary.append(dict(zip(SPECIES_COLUMNS, values, strict=True)))
    return summary
