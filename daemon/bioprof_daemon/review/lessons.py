"""Teaching the served bundle what has been labelled, and rolling that back."""

import math
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bioprof_daemon.analysis.model_choice import base_bundle, expected_in, model_with
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import Recording
from bioprof_daemon.review.labels import sound_clips
from bioprof_daemon.store import heard, labels, lessons, recordings
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.audio import WINDOW_S
from bioprof_model.errors import BioprofError
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import UNKNOWN
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected
from bioprof_model.support.files import replacing
from bioprof_model.training.data.corpus import LabelledFile, Mark
from bioprof_model.training.data.embedder import Embedder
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
        (base, base_id), revision = base_bundle(settings), labels.revision(db)
        model = model_with(base, settings.model_copy(update={"thresholds": {}, "min_score": None}))
        lesson = teach(
            model,
            *_labelled(db, model, settings),
            Embedder(model.encoder, settings.device),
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
        results: dict[str, Any] = {"bundle": lesson.bundle.id, "classes": lesson.classes, "unknown": lesson.unknown}
        results |= {"too_few": lesson.too_few, "harmed": harmed, "labels_revision": revision}
        with replacing(lessons.folder(db, lesson.bundle.id)) as draft:
            lesson.bundle.write(draft)
        if not earlier or (earlier["bundle"], earlier.get("labels_revision")) != (lesson.bundle.id, revision):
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
    by_audio: dict[object, list[sqlite3.Row]] = defaultdict(list)
    for row in sound_clips(db):
        by_audio[row["clip"]].append(row)
    for row in (row for row in labels.named_clips(db) if not row["clip"]):
        by_audio[row["recording"], row["channel"], row["at_s"] // WINDOW_S].append(row)
    files, expected, space = [], [], EmbeddingSpace.find(db, model)
    for rows in by_audio.values():
        first, recording = rows[0], recordings.with_key(db, rows[0]["recording"])
        marks = tuple(mark for row in rows for mark in _marks(row, model))
        name = f"{first['recording']}+{first['at_s'] // _APART_S:.0f}"
        if first["clip"]:
            files.append(
                LabelledFile(clip_path(db, first["clip"]), marks, bool(first["alone"] and first["name"]), name)
            )
        elif recording and space and (window := _window_of(db, recording, first, space)):
            files.append(LabelledFile(Path(f"{name} {first['at_s']}"), marks, False, name, heard=window))
        else:
            continue
        expected.append(expected_in(recording, model, settings) if recording else None)
    if not files:
        raise BioprofError(
            "nothing is labelled yet, or no labelled clip can be read; name a group on the review page first"
        )
    return files, expected


def _marks(row: sqlite3.Row, model: Model) -> Iterator[Mark]:
    """Their times are within the clip, or within the recording if there is none."""
    start_s, end_s = (row["start_s"], row["end_s"]) if row["clip"] else (row["at_s"], row["until_s"])
    start_s, end_s = (0, math.inf) if row["alone"] and row["clip"] else (start_s, end_s)
    if row["name"]:
        yield Mark(row["name"], start_s, end_s, known=row["name"] != UNKNOWN)
    if row["rejects"] and not 0 <= model.species_called(row["rejects"]) == model.species_called(row["name"]):
        yield Mark(row["rejects"], start_s, end_s, present=False)


def _window_of(db: Database, recording: Recording, label: sqlite3.Row, space: EmbeddingSpace) -> HeardWindows | None:
    """What was heard where a label has no clip, as when it held speech or was played from its recording."""
    number = min(int((label["at_s"] + 0.01) // recording.hop_s), recording.next_window - 1)
    found = heard.between(db, recording.key, number, number + 1, space)
    return found and found[found.records["channel"] == label["channel"]]


class Teacher:
    """Runs `bioprof teach` in a process of its own and at low priority, so that analysis goes on."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._settings, self._db, self._lock = settings, db, threading.Lock()
        self._failure: tuple[object, str] | None = None

    @property
    def running(self) -> bool:
        return self._lock.locked()

    @property
    def error(self) -> str | None:
        """Of the last lesson, for as long as the labels and lessons are those that it met."""
        return self._failure[1] if self._failure and self._failure[0] == self._state() else None

    def start(self, *flags: str) -> None:
        if not self._lock.acquire(blocking=False):
            raise BioprofError("a lesson is already running; wait for it")
        self._failure = None
        threading.Thread(target=self._run, args=(self._state(), flags), daemon=True).start()

    def _state(self) -> object:
        return labels.revision(self._db), lessons.state(self._db)

    def _run(self, state: object, asked: tuple[str, ...]) -> None:
        given = {name: getattr(self._settings, name) for name in ("state_dir", "bundle", "encoder", "device")}
        flags = [*asked, *(f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value)]
        try:
            command = ["nice", sys.executable, "-P", "-m", "bioprof_daemon.cli", "teach", "--config=/dev/null", *flags]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                last_line = (result.stderr.splitlines() or ["teaching was killed"])[-1]
                self._failure = state, last_line.rpartition("bioprof: ")[2]
        finally:
            self._lock.release()
