"""Teaching the served bundle what has been labelled, and rolling that back."""

import shutil
from collections import Counter, defaultdict
from typing import Any

from filelock import FileLock, Timeout

from bioprof_daemon.bundles import base_bundle
from bioprof_daemon.review.labels import sound_clips
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import lessons
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import BioprofError
from bioprof_model.files import replacing
from bioprof_model.labels import UNKNOWN
from bioprof_model.training.clip import Clip
from bioprof_model.training.corpus import MIN_RECORDINGS
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import MIN_WINDOWS
from bioprof_model.training.teach import teach

_KEPT_BUNDLES = 20


def give_lesson(settings: Settings, db: Database) -> dict[str, Any]:
    """Train the base bundle, if there is one, on every labelled clip, so that a corrected label is unlearnt too."""
    try:
        lock = FileLock(db.state_dir / "teach.lock").acquire(timeout=0)
    except Timeout:
        raise BioprofError("a lesson is already running; wait for it") from None
    with lock:
        base, base_id = base_bundle(settings)
        clips, too_few = _labelled(db, base.labels if base else ())
        encoder = base.open_encoder(settings.encoder) if base else open_encoder(settings.encoder or "birdnet")
        lesson = teach(base, clips, Embedder(encoder, settings.device))
        results = {"bundle": lesson.bundle.id, "classes": lesson.classes, "unknown": lesson.unknown, "too_few": too_few}
        if earlier := latest(db, base_id):  # "before" is what was being served
            then = {row["label"]: row for row in earlier["classes"]}
            for row in lesson.classes:
                row["before"] = then.get(row["label"], {"after": row["before"]})["after"]
            lesson.unknown["before"] = earlier["unknown"]["after"]
        with replacing(lessons.folder(db, lesson.bundle.id)) as draft:
            lesson.bundle.write(draft)
        if not earlier or earlier["bundle"] != lesson.bundle.id:
            lessons.add(db, base_id, results)
        for bundle in lessons.retire_all_but(db, _KEPT_BUNDLES):
            shutil.rmtree(lessons.folder(db, bundle), ignore_errors=True)
    return results


def latest(db: Database, base_id: str) -> dict[str, Any] | None:
    return next(iter(lessons.active(db, base_id)), None)


def roll_back(settings: Settings, db: Database) -> str:
    base_id = base_bundle(settings)[1]
    if not lessons.roll_back(db, base_id):
        raise BioprofError("there is no lesson to roll back")
    return f"Rolled back to bundle {(latest(db, base_id) or {'bundle': base_id})['bundle']}; the labels are kept"


def _labelled(db: Database, classes: tuple[str, ...]) -> tuple[list[Clip], list[str]]:
    """The clips to learn from, and the names that aren't among `classes` and have too few."""
    rows = sound_clips(db)
    counts, recordings = Counter(row["name"] for row in rows), defaultdict(set)
    too_few = [name for name, count in counts.items() if count < MIN_WINDOWS and name not in (*classes, UNKNOWN)]
    rows = [row for row in rows if row["name"] not in too_few]
    if too_few and not rows:
        raise BioprofError(
            f"'{too_few[0]}' has {counts[too_few[0]]} clips, and a new class needs {MIN_WINDOWS}; label more"
        )
    if not rows:
        raise BioprofError(
            "nothing is labelled yet, or no labelled clip can be read; name a group on the review page first"
        )
    for row in rows:
        recordings[row["name"]].add(row["recording"])
    return [
        Clip(
            clip_path(db, row["clip"]),
            row["name"],
            row["name"] != UNKNOWN,
            None if row["alone"] else (row["start_s"], row["end_s"]),
            row["recording"] if len(recordings[row["name"]]) >= MIN_RECORDINGS else row["clip"],
        )
        for row in rows
    ], too_few
