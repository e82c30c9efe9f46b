"""Teaching the served bundle what has been labelled, and rolling that back."""

import json
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bioprof_daemon.bundles import base_folder, taught_folder
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.bundle import Bundle
from bioprof_model.errors import BioprofError
from bioprof_model.files import replacing
from bioprof_model.labels import UNKNOWN
from bioprof_model.training.clip import Clip
from bioprof_model.training.corpus import MIN_RECORDINGS
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import MIN_WINDOWS
from bioprof_model.training.teach import teach

_KEPT_BUNDLES = 20


def as_served(settings: Settings, db: Database) -> Settings:
    """`settings`, with the bundle and encoder that the daemon last served unless others are given."""
    served = db.fact("serving") or {}
    bundle = settings.bundle or (served.get("base") and Path(served["base"]))
    return settings.model_copy(update={"bundle": bundle, "encoder": settings.encoder or served.get("encoder")})


def give_lesson(settings: Settings, db: Database) -> dict[str, Any]:
    """Train the base bundle on every labelled clip, so that a corrected label is unlearnt too."""
    try:
        lock = FileLock(db.state_dir / "teach.lock").acquire(timeout=0)
    except Timeout:
        raise BioprofError("a lesson is already running; wait for it") from None
    with lock:
        base = Bundle.load(base_folder(settings))
        clips, too_few = _labelled(db, base)
        embedder = Embedder(base.open_encoder(settings.encoder), settings.device)
        lesson = teach(base, clips, embedder)
        results = {"bundle": lesson.bundle.id, "classes": lesson.classes, "unknown": lesson.unknown, "too_few": too_few}
        if earlier := latest(db, base.id):  # "before" is what was being served
            then = {row["label"]: row for row in earlier["classes"]}
            for row in lesson.classes:
                row["before"] = then.get(row["label"], {"after": row["before"]})["after"]
            lesson.unknown["before"] = earlier["unknown"]["after"]
        with replacing(taught_folder(db, lesson.bundle.id)) as draft:
            lesson.bundle.write(draft)
        if not earlier or earlier["bundle"] != lesson.bundle.id:
            values = time.time(), base.id, lesson.bundle.id, json.dumps(results)
            db.execute("INSERT INTO lessons VALUES (NULL, ?, ?, ?, ?, 1)", *values)
        _forget_old(db)
    return results


def latest(db: Database, base_id: str) -> dict[str, Any] | None:
    return json.loads(
        db.value("SELECT results FROM lessons WHERE base = ? AND active ORDER BY id DESC", base_id) or "null"
    )


def roll_back(settings: Settings, db: Database) -> str:
    base = Bundle.load(base_folder(settings))
    last = "SELECT max(id) FROM lessons WHERE base = ? AND active"
    if not db.execute(f"UPDATE lessons SET active = 0 WHERE id = ({last})", base.id).rowcount:
        raise BioprofError("there is no lesson to roll back")
    return f"Rolled back to bundle {(latest(db, base.id) or {'bundle': base.id})['bundle']}; the labels are kept"


def _labelled(db: Database, base: Bundle) -> tuple[list[Clip], list[str]]:
    """The clips to learn from, and the new classes that have too few."""
    rows = db.execute("SELECT * FROM clips WHERE label > '' ORDER BY event").fetchall()
    counts, recordings = Counter(row["label"] for row in rows), defaultdict(set)
    too_few = [name for name, count in counts.items() if count < MIN_WINDOWS and name not in (*base.labels, UNKNOWN)]
    rows = [row for row in rows if row["label"] not in too_few]
    if too_few and not rows:
        raise BioprofError(
            f"'{too_few[0]}' has {counts[too_few[0]]} clips, and a new class needs {MIN_WINDOWS}; label more"
        )
    if not rows:
        raise BioprofError("nothing is labelled yet; name a group on the review page first")
    for row in rows:
        recordings[row["label"]].add(row["recording"])
    return [
        Clip(
            clip_path(db, row["name"]),
            row["label"],
            row["label"] != UNKNOWN,
            recording=row["recording"] if len(recordings[row["label"]]) >= MIN_RECORDINGS else row["name"],
        )
        for row in rows
    ], too_few


def _forget_old(db: Database) -> None:
    db.execute("UPDATE lessons SET active = 0 WHERE id <= (SELECT max(id) FROM lessons) - ?", _KEPT_BUNDLES)
    kept = {bundle for (bundle,) in db.execute("SELECT bundle FROM lessons ORDER BY id DESC LIMIT ?", _KEPT_BUNDLES)}
    for (bundle,) in db.execute("SELECT DISTINCT bundle FROM lessons").fetchall():
        if bundle not in kept:
            shutil.rmtree(taught_folder(db, bundle), ignore_errors=True)
