"""The review page's routes."""

import math
import re
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

import flask

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.health import Health
from bioprof_daemon.review import audio, labels, lessons, views
from bioprof_daemon.review.lessons import Teacher
from bioprof_daemon.review.search import Search
from bioprof_daemon.store import clips, events, selection, status
from bioprof_daemon.store import labels as label_table
from bioprof_daemon.store import lessons as lesson_table
from bioprof_daemon.store.attaching import UNSURE
from bioprof_daemon.store.blocks import REVIEWS
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import charts, validation
from bioprof_daemon.survey.survey import DAY_S, Filter, Survey, knownness_from
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import Floats

_CACHED = {"Cache-Control": "private, max-age=600"}
_NUMBER = "int(max=9007199254740991)"
_MAX_SKIP, _LISTED_FILES, _PRESENCE_AHEAD = 100_000, 50, 4
_CHARTS = {"season": charts.season, "days": charts.by_day, "hours": charts.by_hour}


def blueprint(settings: Settings, db: Database, health: Health) -> flask.Blueprint:
    page = flask.Blueprint("page", __name__, static_folder="static")
    survey, search, teacher, warming = Survey(db), Search(db), Teacher(settings, db), threading.Lock()

    @page.get("/")
    def index() -> flask.Response:
        if warming.acquire(blocking=False):  # once, and only for stations whose page is used
            for load in (survey.load, search.refresh):
                threading.Thread(target=load, daemon=True).start()
        return page.send_static_file("index.html")

    @page.get("/api/summary")
    def summary() -> dict[str, Any]:
        serving = db.fact("serving") or {}
        lesson, error = lessons.latest(db, serving.get("base_id", "")), teacher.error
        labelled, rejected = label_table.counts(db), label_table.rejections(db)
        return {
            "bundle": serving.get("bundle"),
            "names": labels.known_names(db),
            "labelled": labelled,
            "rejected": rejected,
            "untaught": bool(labelled or rejected)
            and (lesson or {}).get("labels_revision") != label_table.revision(db),
            "teaching": teacher.running,
            "error": error,
            "harmful": (error or "").startswith(lessons.HARMFUL),
            "lesson": lesson,
            "names_species": serving.get("names_species"),
            "running": db.in_use(),
            "replaying": bool(db.fact("replay_asked")),
            "problems": list(
                dict.fromkeys([*status.problems(db, settings), *filter(None, [health.problem(settings.stall_s)])])
            ),
        }

    _add_views(page, db, survey, search)
    _add_audio(page, db, excerpts := audio.Excerpts(db, settings))
    _add_actions(page, settings, db, teacher, excerpts)
    return page


def _add_views(page: flask.Blueprint, db: Database, survey: Survey, search: Search) -> None:
    @page.get("/api/overview")
    def overview() -> dict[str, Any]:
        days = _number("days")
        since = (survey.last_moment() or 0) - days * DAY_S if days else -math.inf
        activity = survey.by_hour_of_day(Filter(since=since, with_unknown=True))
        return {
            "sources": status.sources(db),
            "files": status.flawed_files(db, _LISTED_FILES),
            "events": list(map(views.shown_event, events.latest(db, 12))),
            "activity": [{"label": label, "hours": hours} for label, hours in activity.items()],
        }

    @page.get("/api/sites")
    def sites() -> list[dict[str, Any]]:
        return [
            own | {"example": selection.file_of(db, own["example"])}
            for own in survey.deployments(Filter())
            if own["hours"] or own["failed"] < own["files"]
        ]

    @page.get("/api/choices")
    def choices() -> dict[str, list[str]]:
        return {"sites": survey.all_sites(), "species": sorted(survey.scientific_names(), key=str.casefold)}

    @page.get("/api/species")
    def species() -> list[dict[str, Any]]:
        found = survey.species(_filter())
        return [
            own | {"best": best}
            for own, best in zip(found, views.shown_events(db, (own["best"] for own in found)), strict=False)
        ]

    @page.get("/api/detections")
    def detections() -> dict[str, Any]:
        is_by_time = flask.request.args.get("order") == "time"
        numbers, total = survey.events(_filter(), "time" if is_by_time else "score", _number("skip"), views.PAGE)
        return {"cards": views.shown_events(db, numbers), "total": total}

    @page.get("/api/activity")
    def activity() -> dict[str, Any]:
        hours, sky, wide = survey.hours(chosen := _filter()), survey.sky(chosen), _width()
        widths = {"season": wide} | dict.fromkeys(("days", "hours"), wide if wide < 720 else wide // 2 - 12)
        pictures = {name: draw(hours, sky, widths[name]) for name, draw in _CHARTS.items() if len(hours.effort_h)}
        return {"hours": round(float(hours.effort_h.sum()), 2), "has_sky": bool(sky), "pictures": pictures}

    @page.get("/api/validation")
    def sample() -> dict[str, Any]:
        chosen, wanted = _one_species(), _share("precision", 0.9)
        return views.sample(db, survey, chosen, min(max(wanted, 0.5), 0.999), _width(), min(_number("skip"), 100))

    @page.get("/api/presence")
    def presence() -> dict[str, Any]:
        without = [int(own) for own in re.findall(r"\d{1,15}", flask.request.args.get("without", ""))]
        found = validation.presence(survey, chosen := _one_species(), chosen.names[0], _PRESENCE_AHEAD, without)
        return found | {"queue": [own | {"events": views.shown_events(db, own["events"])} for own in found["queue"]]}

    @page.get("/api/groups")
    def groups() -> list[dict[str, Any]]:
        return views.groups(db, _number("skip"))

    @page.get(f"/api/groups/<{_NUMBER}:group>")
    def one_group(group: int) -> dict[str, Any]:
        return views.group(db, group, 200)

    @page.get(f"/api/like/<{_NUMBER}:event>")
    def like(event: int) -> list[dict[str, Any]]:
        found = {event: 1.0} | search.like(event, 2 * views.PAGE - 1)
        return [own | {"similarity": found[own["seq"]]} for own in views.shown_events(db, found)]


def _add_audio(page: flask.Blueprint, db: Database, excerpts: audio.Excerpts) -> None:
    def respond(read: Callable[[], Floats], suffix: str) -> flask.Response:
        try:
            samples = read()
        except audio.UnheardError as error:
            flask.abort(404, str(error))
        if suffix == "wav":
            response = flask.send_file(audio.playable(samples), "audio/wav")
        else:
            response = flask.Response(audio.spectrogram(samples), mimetype="image/png")
        response.headers.update(_CACHED)
        return response

    @page.get(f"/events/<{_NUMBER}:event>.<any(wav, png):suffix>")
    def excerpt(event: int, suffix: str) -> flask.Response:
        return respond(lambda: excerpts.of(event), suffix)

    @page.get("/clips/<name>.<any(wav, png):suffix>")
    def clip(name: str, suffix: str) -> flask.Response:
        if not clips.exists(db, name) or not clips.clip_path(db, name).is_file():
            flask.abort(404, "no such clip is saved")
        return respond(lambda: audio.read_clip(clips.clip_path(db, name)), suffix)


def _add_actions(
    page: flask.Blueprint, settings: Settings, db: Database, teacher: Teacher, excerpts: audio.Excerpts
) -> None:
    """Each answers with what was `done`, and with the `action` that undoes it, if one does."""

    @page.post("/api/label")
    def label() -> dict[str, Any]:
        match _body():
            case {"events": list(numbers), "label": str(text), **rest} if all(type(own) is int for own in numbers):
                seen = rest.get("seen") if isinstance(rest.get("seen"), list) else [...] * len(numbers)
                text = UNSURE if rest.get("unsure") is True else text and f"{text} "  # a typed space is no answer
                sample = validation.sample_name(_filter()) if rest.get("sample") is True else None
                excerpts.save(numbers[: labels.MAX_CLIPS] if text.strip() else [])
                action = labels.label_clips(
                    db, dict(zip(numbers, seen or (), strict=False)), _text(text), _reviewer(), sample
                )
                return {
                    "done": action.summary if action else "",
                    "action": action and action.id,
                    "cards": views.shown_events(db, numbers),
                }
        raise BioprofError("send `events`, a list of numbers, and `label`, a text")

    @page.post("/api/rename")
    def rename() -> dict[str, Any]:
        old, serving = _text(_body().get("old")), db.fact("serving") or {}
        lesson = lessons.latest(db, serving.get("base_id", "")) or {"classes": []}
        is_taught = any(own["label"] == old and own.get("is_new") for own in lesson["classes"])
        action = labels.rename(db, old, _text(_body().get("new", "")), is_taught)
        if teaches := any(own["label"] == old for own in lesson["classes"]) and not teacher.running:
            teacher.start()
        return {"done": action.summary + ". The station is learning that" * teaches, "action": action.id}

    @page.post("/api/undo")
    def undo() -> dict[str, str]:
        action = _body().get("action")
        return {"done": labels.undo(db, action if type(action) is int and abs(action) < 2**62 else None)}

    @page.post("/api/threshold")
    def threshold() -> dict[str, str]:
        name, score, serving = _text(_body().get("name")), _body().get("score"), db.fact("serving") or {}
        if not (score is None or (type(score) is float and 0 < score < 1)):
            raise BioprofError("send `name`, and `score`, a number between 0 and 1 or null")
        if name in (serving.get("thresholds") or {}):
            raise BioprofError(f"the setting `thresholds` gives one for {name}; change it there")
        lesson_table.choose_threshold(db, serving.get("base_id", ""), name, score)
        change = f"now needs {score:g}" if score else "has its own threshold again"
        return {"done": f"{name} {change}. Deciding the season again"}

    @page.post("/api/teach")
    def teach() -> dict[str, str]:
        teacher.start(*["--force"] * (_body().get("force") is True))
        return {"done": "Teaching has begun"}

    @page.post("/api/rollback")
    def roll_back() -> dict[str, str]:
        return {"done": lessons.roll_back(settings, db)}


def _filter() -> Filter:
    """From the address. Its dates are inclusive."""
    given = flask.request.args

    def day(name: str, default: float, later: int = 0) -> float:
        try:
            own = date.fromisoformat(text) if (text := given.get(name)) else None
        except ValueError:
            raise BioprofError(f"'{text}' is not a date; write it like 2025-05-03") from None
        return datetime(own.year, own.month, own.day, tzinfo=UTC).timestamp() + later * DAY_S if own else default

    names, sites = (tuple(filter(None, given.getlist(name))) for name in ("species", "site"))
    scores = knownness_from(_share("min", 0)), knownness_from(_share("max", 1) + 1e-4)
    chosen, review = (
        Filter(names, sites, (), (), day("from", -math.inf), day("to", math.inf, 1), *scores),
        given.get("review"),
    )
    if review and review not in (*REVIEWS, "all"):
        raise BioprofError(f"'{review}' is not a state of review; use one of {', '.join(REVIEWS)} or all")
    return replace(chosen, reviews=REVIEWS if review == "all" else (review,)) if review else chosen


def _one_species() -> Filter:
    if len((chosen := _filter()).names) != 1:
        raise BioprofError("choose one species")
    return chosen


def _share(name: str, default: float) -> float:
    try:
        if 0 <= (value := float(flask.request.args.get(name) or default)) <= 1:
            return value
    except ValueError:
        pass
    raise BioprofError(f"`{name}` must lie between 0 and 1")


def _number(name: str) -> int:
    return min(max(flask.request.args.get(name, 0, type=int), 0), _MAX_SKIP)


def _width() -> int:
    return min(max(_number("width") or 900, 280), 1400)


def _body() -> dict[str, Any]:
    return body if isinstance(body := flask.request.get_json(), dict) else {}


def _text(given: object) -> str:
    return str(given).encode(errors="replace").decode()


def _reviewer() -> str:
    """The name that was typed on the page, else the address that it was used from."""
    typed = " ".join(_text(_body().get("who") or "").split())[: labels.MAX_LABEL]
    return typed or flask.request.remote_addr or ""
