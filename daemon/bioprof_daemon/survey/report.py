"""A survey's results as one HTML file."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from typing import Any

import jinja2
from markupsafe import Markup

from bioprof_daemon.store import selection, status
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import charts, validation
from bioprof_daemon.survey.survey import DAY_S, Filter, Survey, clock
from bioprof_daemon.survey.tables import species_summary
from bioprof_model.encoders import KINDS
from bioprof_model.support.arrays import Floats, sigmoid
from bioprof_model.support.tables import counted

_PICTURED, _LISTED, _WANTED = 40, 50, 0.9
_WIDE, _NARROW = 900, 430


def report(db: Database, chosen: Filter) -> str:
    survey = Survey(db)
    species, sky, (first_day, effort_h) = species_summary(db, survey, chosen), survey.sky(chosen), survey.effort(chosen)
    hours, deployments, estimates = (
        survey.hours(chosen),
        survey.deployments(chosen),
        validation.validated(db, survey, chosen),
    )
    for own in species[:_PICTURED] if effort_h else ():
        alone = survey.hours(replace(chosen, names=(own["label"],)))
        own["pictures"] = [Markup(draw(alone, sky, _NARROW)) for draw in (charts.by_day, charts.by_hour)]
    sites = [
        {
            "name": site,
            "hours": float(own.sum()),
            "days": int((own > 0).sum()),
            "gaps": _gaps(first_day, own),
            "picture": Markup(charts.effort(first_day, own, _NARROW)),
            "recorders": sorted({row["recorder"] for row in deployments if row["site"] == site}),
            "place": next((row["place"] for row in deployments if row["site"] == site and row["place"]), None),
        }
        for site, own in effort_h.items()
    ]
    checked = [
        (name, found, found.threshold(_WANTED), Markup(charts.validation(found, answers, _WANTED, _NARROW)))
        for name, (found, answers) in estimates.items()
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["percent"] = lambda share: "" if share is None else f"{share:.0%}"
    return pages.get_template("report.html").render(
        made=datetime.now(UTC).date(),
        species=species,
        season=Markup(charts.season(hours, sky, _WIDE)) if effort_h else None,
        has_sky=bool(sky),
        sites=sites,
        checked=checked,
        flawed=status.flawed_files(db, _LISTED),
        lost=status.gaps(db, _LISTED),
        counts={name: sum(own[name] for own in deployments) for name in ("failed", "undated")}
        | {"guessed": sum(own["files"] for own in deployments if own["time_source"] == "mtime")},
        methods=_methods(db, chosen, sites, hours.first_day, len(hours.effort_h), estimates),
    )


def _gaps(first_day: int, effort_h: Floats) -> list[str]:
    """The runs of days without any listening, between a site's first and last."""
    heard = effort_h.nonzero()[0]
    days = range(heard[0], heard[-1]) if len(heard) else range(0)
    runs = (list(run) for is_heard, run in groupby(days, lambda day: effort_h[day] > 0) if not is_heard)
    return [" to ".join(clock((first_day + day) * DAY_S)[:10] for day in sorted({run[0], run[-1]})) for run in runs]


def _methods(
    db: Database, chosen: Filter, sites: list[dict[str, Any]], first_day: int, days: int, estimates: dict[str, Any]
) -> str:
    """From what the store says was done, which may differ from today's settings."""
    serving, used, hours = db.fact("serving") or {}, selection.thresholds_used(db), sum(own["hours"] for own in sites)
    dates = " to ".join(clock((first_day + day) * DAY_S)[:10] for day in (0, days - 1))
    sentences = [
        f"We analysed {hours:,.1f} hours of audio from {counted(len(sites), 'site')}, {dates},"
        if sites
        else "Audio was analysed"
    ]
    hops = " or ".join(f"{hop_s:g}" for hop_s in selection.hops_used(db))
    sentences.append(f"with BioPROF {version('bioprof')}, in windows of 8 s that began every {hops or 8} s.")
    encoder = serving.get("encoder_title", "its encoder")
    for bundle in sorted({bundle for bundle, _, _ in used if bundle.partition("-")[0] not in KINDS}):
        sentences.append(f"Classes were detected by the trained bundle {bundle}, on the embeddings of {encoder}.")
    if serving.get("names_species"):
        among = "the listed species"
        if serving.get("by_range"):
            among = "the species that BirdNET's range model expects at each place and week"
        sentences.append(
            f"Species were named by the classifier of {encoder}, among {among}. "
            f"Each score combines a {serving.get('view_s', 3):g} s view with the two minutes before it."
        )
    by_score: dict[float, set[str]] = {}
    for _, name, threshold in used:
        by_score.setdefault(round(float(sigmoid(threshold)), 3), set()).add(name)
    if by_score:
        usual = max(by_score, key=lambda score: len(by_score[score]))
        others = "; ".join(
            f"{score:g} for {', '.join(sorted(names))}" for score, names in sorted(by_score.items()) if score != usual
        )
        sentences.append(f"A detection needed a score of {usual:g}" + (f", except: {others}." if others else "."))
    if chosen.least > -float("inf"):
        sentences.append(f"Those under {sigmoid(chosen.least):.3g} are left out here.")
    sentences.append(
        "Only detections that a person confirmed are counted."
        if "unreviewed" not in chosen.reviews
        else "Detections that a person rejected are left out, and corrections are followed."
    )
    if estimates:
        answers = sum(found.right + found.wrong for found, _ in estimates.values())
        sentences.append(
            f"For {len(estimates)} species, {answers} detections were checked by ear, in a sample across scores and "
            "sites. Precision is weighted to all detections, with a Clopper-Pearson interval for the effective sample "
            "size. The probability of being right was fitted to the logit of the score by logistic regression (Wood "
            "and Kahl, 2024)."
        )
    else:
        sentences.append("No sample of detections has been checked by ear, so their precision is not known.")
    return " ".join(sentences)
