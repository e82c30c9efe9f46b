"""Teaching the served bundle what has been labelled, and rolling that back."""

import math
import shutil
from collections import defaultdict
from typing import Any

from filelock import FileLock, Timeout

from bioprof_daemon.bundles import base_bundle, expected_in, model_with
from bioprof_daemon.review.labels import sound_clips
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import lessons, recordings
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError
from bioprof_model.files import replacing
from bioprof_model.labels import UNKNOWN
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected
from bioprof_model.training.corpus import LabelledFile, Mark
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.teach import harm, teach

HARMFUL = "the lesson isn't served, because it harms"
_KEPT_BUNDLES = 20
_APART_S = 600
"""Clips that lie further apart than this in one recording count as two recordings."""


def give_lesson(settings: Settings, db: Database, force: bool = False) -> dict[str, Any]:
    """Train the base bundle, if there is one, on every labelled clip, so that a corrected label is unlearnt too."""
    try:
        lock = FileLock(db.state_dir / "teach.lock").acquire(timeout=0)
    except Timeout:
        raise BioprofError("a lesson is already running; wait for it") from None
    with lock:
        base, base_id = base_bundle(settings)
        model = model_with(base, settings.model_copy(update={"thresholds": {}, "min_score": None}))
        lesson = teach(
            model,
            *_labelled(db, model, settings),
            Embedder(model.encoder, settings.device, for_species=bool(model.names)),
        )
        if earlier := latest(db, base_id):  # "before" is what was being served
            then = {row["label"]: row for row in earlier["classes"]}
            for row in (row for row in lesson.classes if "counts" in then.get(row["label"], {})):
                row["before"], row["counts"] = (
                    then[row["label"]]["after"],
                    (then[row["label"]]["counts"][1], row["counts"][1]),
                )
            lesson.unknown["before"] = earlier["unknown"]["after"]
        if (harmed := list(filter(None, map(harm, lesson.classes)))) and not force:
            raise BioprofError(
                f"{HARMFUL} {', '.join(harmed)}; check whether that sound has been given another name, "
                "or insist with `bioprof teach --force`"
            )
        results = {"bundle": lesson.bundle.id, "classes": lesson.classes, "unknown": lesson.unknown}
        results |= {"too_few": lesson.too_few, "harmed": harmed}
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


def _labelled(db: Database, model: Model, settings: Settings) -> tuple[list[LabelledFile], list[Expected | None]]:
    """The clips to learn from, and the species that were expected in each. A rejected detection marks an absence."""
    by_clip = defaultdict(list)
    for row in sound_clips(db):
        by_clip[row["clip"]].append(row)
    if not by_clip:
        raise BioprofError(
            "nothing is labelled yet, or no labelled clip can be read; name a group on the review page first"
        )
    files, expected = [], []
    for clip, rows in by_clip.items():
        marks = []
        for row in rows:
            start_s, end_s = (0, math.inf) if row["alone"] else (row["start_s"], row["end_s"])
            marks += [Mark(row["name"], start_s, end_s, known=row["name"] != UNKNOWN)] if row["name"] else []
            if row["rejects"] and not 0 <= model.species_called(row["rejects"]) == model.species_called(row["name"]):
                marks.append(Mark(row["rejects"], start_s, end_s, present=False))
        key, is_whole = rows[0]["recording"], bool(rows[0]["alone"] and rows[0]["name"])
        files.append(
            LabelledFile(clip_path(db, clip), tuple(marks), is_whole, f"{key}+{rows[0]['at_s'] // _APART_S:.0f}")
        )
        recording = recordings.with_key(db, key)
        expected.append(expected_in(recording, model, settings) if recording else None)
    return files, expected
