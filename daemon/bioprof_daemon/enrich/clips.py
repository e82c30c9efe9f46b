"""Saving the audio of events that are worth a listen."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import soundfile
import structlog

from bioprof_daemon.enrich.speech import SpeechDetector
from bioprof_daemon.records import Event, iso, short_hash
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.clips import PER_CLASS_AND_DAY, PER_GROUP, Saved, clip_path, group_bucket
from bioprof_daemon.store.database import Database
from bioprof_model.audio import SAMPLE_RATE
from bioprof_model.machine import cores

_ASSURED = 6
"""A group always gets this many, which is enough to teach a class, unless as many have just been withheld."""
_BURST, _CLIPS_A_SECOND = 300, 2
"""The allowance for further ones. Checking a clip for speech takes longer than a GPU takes for thirty windows."""
_CLEARLY_BETTER = 0.25
_REFRESH_S = 10
_SPEECH_LABELS = ("speech", "human voice", "voice", "human")


class Clips:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._has_speech, self._pool = SpeechDetector(), ThreadPoolExecutor(min(16, cores()), "clips")
        self._merits: dict[str, list[float]] = {}
        self._withheld: Counter[str] = Counter()
        self._refreshed = self._spent_until = 0.0
        db.clips_dir.mkdir(exist_ok=True)

    def save(self, events: Sequence[Event]) -> dict[int, Saved]:
        """Write the clips that earn a place, and return them by their place in `events`. Marks those with speech."""
        if not self._settings.clips_mb or shutil.disk_usage(self._db.state_dir).free < self._settings.min_free_mb * 1e6:
            return {}
        if time.monotonic() - self._refreshed > _REFRESH_S:  # reviewing and tidying make room
            self._merits, self._withheld, self._refreshed = {}, Counter(), time.monotonic()
        wanted = {place: claim for place, event in enumerate(events) if (claim := self._claim(event))}
        written = self._pool.map(self._write, (events[place] for place in wanted))
        saved = {}
        for (place, (bucket, merit)), (name, size) in zip(wanted.items(), written, strict=True):
            if size:
                saved[place] = Saved(name, bucket, merit, size)
            else:
                self._merits[bucket].remove(merit)
                self._withheld[bucket] += 1
        return saved

    def _claim(self, event: Event) -> tuple[str, float] | None:
        """The bucket in which the event's clip would have a place, and its merit there."""
        if event.group:
            bucket, merit = group_bucket(event.group), event.likeness
        else:
            day = iso(event.start, event.recording.utc_offset_s)[:10]
            bucket, merit = f"class {day} {event.verdict.nearest}", event.verdict.knownness
        if bucket not in self._merits:
            rows = self._db.execute("SELECT merit FROM clips WHERE bucket = ? AND label IS NULL", bucket)
            self._merits[bucket] = [merit for (merit,) in rows]
        held = self._merits[bucket]
        if event.group:
            has_place, assured = len(held) < PER_GROUP, _ASSURED
        else:
            assured = PER_CLASS_AND_DAY
            has_place = len(held) < assured or merit >= sorted(held)[-assured] + _CLEARLY_BETTER
        is_assured = len(held) < assured and self._withheld[bucket] < _ASSURED
        if not has_place or not (is_assured or self._spend()):
            return None
        held.append(merit)
        return bucket, merit

    def _spend(self) -> bool:
        """Take a clip from the allowance, if any of that is left."""
        now = time.monotonic()
        if is_left := self._spent_until <= now + _BURST / _CLIPS_A_SECOND:
            self._spent_until = max(self._spent_until, now) + 1 / _CLIPS_A_SECOND
        return is_left

    def _write(self, event: Event) -> tuple[str, int]:
        """The clip's name and size, which is 0 if it wasn't saved."""
        name, audio = short_hash(event.id, time.time_ns()), event.window.heard()
        if not self._settings.save_speech:
            event.speech = (event.verdict.label or "").lower() in _SPEECH_LABELS or self._has_speech(audio)
            if event.speech:
                return name, 0
        encoded, peak = BytesIO(), float(np.abs(audio).max())
        soundfile.write(
            encoded, audio / max(1, peak), SAMPLE_RATE, "PCM_16" if peak > 0.003 else "PCM_24", format="WAV"
        )
        try:
            return name, clip_path(self._db, name).write_bytes(encoded.getbuffer())
        except OSError as error:
            structlog.get_logger().warning("clip not saved", reason=error.strerror)
            return name, 0
