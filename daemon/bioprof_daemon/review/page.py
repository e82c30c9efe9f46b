"""The review page's routes."""

import threading
from pathlib import Path
from typing import Any

import flask

from bioprof_daemon.review import labels, lessons, render, views
from bioprof_daemon.review.search import Search
from bioprof_daemon.review.teacher import Teacher
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import clips, events, status
from bioprof_daemon.store import labels as label_table
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError

_CACHED = {"Cache-Control": "private, max-age=86400"}
_NUMBER = "int(max=9007199254740991)"


def _text(given: object) -> str:
    return str(given).encode(errors="replace").decode()


def _reviewer() -> str:
    """The name that was typed on the page, else the address that it was used from."""
    typed = " ".join(_text(flask.request.get_json().get("who") or "").split())[: labels.MAX_LABEL]
    return typed or flask.request.remote_addr or ""


def blueprint(settings: Settings, db: Database) -> flask.Blueprint:
    page = flask.Blueprint("page", __name__, static_folder="static")
    search, teacher = Search(db), Teacher(settings)
    warming = threading.Lock()

    def number(name: str) -> int:
        return min(max(flask.request.args.get(name, 0, type=int), 0), 10**9)

    def saved(name: str) -> Path:
        if not clips.exists(db, name) or not clip_path(db, name).is_file():
            flask.abort(404, "no such clip is saved")
        return clip_path(db, name)

    @page.get("/")
    def index() -> flask.Response:
        if warming.acquire(blocking=False):  # once, and only for stations whose page is used
            threading.Thread(target=search.refresh, daemon=True).start()
        return page.send_static_file("index.html")

    @page.get("/api/summary")
    def summary() -> dict[str, Any]:
        serving = db.fact("serving") or {}
        return {
            "bundle": serving.get("bundle"),
            "names": labels.known_names(db),
            "labelled": label_table.counts(db),
            "undo": label_table.last_action(db),
            "teaching": teacher.running,
            "error": teacher.error,
            "harmful": (teacher.error or "").startswith(lessons.HARMFUL),
            "rejected": label_table.rejections(db),
            "lesson": lessons.latest(db, serving.get("base_id", "")),
            "running": db.in_use(),
        }

    @page.get("/api/overview")
    def overview() -> dict[str, Any]:
        latest = [views.card(row) for row in events.latest(db, 12)]
        return {
            "sources": status.sources(db),
            "events": latest,
            "activity": views.activity(db, number("days") or 10**6),
        }

    @page.get("/api/groups")
    def groups() -> list[dict[str, Any]]:
        return views.groups(db, number("skip"))

    @page.get(f"/api/groups/<{_NUMBER}:group>")
    def one_group(group: int) -> dict[str, Any]:
        return views.group(db, group, 200)

    @page.get("/api/detected")
    def detected() -> list[str]:
        return sorted(events.saved_names(db), key=str.casefold)

    @page.get("/api/detections")
    def detections() -> list[dict[str, Any]]:
        return views.detections(db, flask.request.args.get("label", ""), number("skip"))

    @page.get(f"/api/like/<{_NUMBER}:event>")
    def like(event: int) -> list[dict[str, Any]]:
        found = {event: 1.0} | search.like(event, views.PAGE - 1)
        return [views.card(row) | {"similarity": found[row["seq"]]} for row in events.numbered(db, found)]

    @page.get("/clips/<name>.png")
    def picture(name: str) -> flask.Response:
        return flask.Response(render.spectrogram(saved(name)), mimetype="image/png", headers=_CACHED)

    @page.get("/clips/<name>.wav")
    def sound(name: str) -> flask.Response:
        return flask.send_file(render.playable(saved(name)), "audio/wav")

    @page.post("/api/label")
    def label() -> dict[str, str]:
        match flask.request.json:
            case {"events": list(numbers), "label": str(text)} if all(type(number) is int for number in numbers):
                return {"done": labels.label_clips(db, numbers, _text(text), _reviewer())}
        raise BioprofError("send `events`, a list of numbers, and `label`, a text")

    @page.post("/api/undo")
    def undo() -> dict[str, str]:
        return {"done": labels.undo(db)}

    @page.post("/api/teach")
    def teach() -> dict[str, str]:
        teacher.start(*["--force"] * (flask.request.get_json().get("force") is True))
        return {"done": "Teaching has begun"}

    @page.post("/api/rollback")
    def roll_back() -> dict[str, str]:
        done = lessons.roll_back(settings, db)
        if not db.in_use() and not teacher.running:
            teacher.start("--replay")
        return {"done": done}

    return page
