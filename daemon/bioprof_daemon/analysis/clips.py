"""Saving the audio of events that are worth a listen."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bioprof_daemon.analysis.speech import SpeechDetector, names_speech
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import Decided, Event
from bioprof_daemon.store import clips
from bioprof_daemon.store.clips import PER_CLASS_AND_DAY, PER_GROUP, Bucket, Saved
from bioprof_daemon.store.database import Database
from bioprof_model.decision import Detection
from bioprof_model.support.arrays import sigmoid
from bioprof_model.support.machine import cores

_ASSURED = 6
"""A group always gets this many, which is enough to teach a class, unless as many have just been withheld."""
_BURST, _CLIPS_A_SECOND = 30, 2
"""The allowance for further ones. Checking a clip for speech takes longer than a GPU takes for thirty windows."""
_ASSURED_BURST = 100
"""In a backlog of files, which can be cut again on demand, even assured clips draw on the allowance, but deeper."""
_CLEARLY_BETTER = 0.25
_REFRESH_S = 10


class Clips:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._has_speech, self._pool = SpeechDetector(), ThreadPoolExecutor(min(16, cores()), "clips")
        self._merits: dict[Bucket, list[float]] = {}
        self._withheld: Counter[Bucket] = Counter()
        self._refreshed = self._spent_until = 0.0

    def save(self, windows: Sequence[Decided]) -> list[Saved]:
        """Write the windows in which an event earns a place. Gives their events the clip, or marks them as speech."""
        if not clips.has_room(self._db, self._settings):
            return []
        if time.monotonic() - self._refreshed > _REFRESH_S:  # reviewing and tidying make room
            self._merits, self._withheld, self._refreshed = {}, Counter(), time.monotonic()
        wanted = [(own, claims) for own in windows if (claims := list(filter(None, map(self._claim, own.events))))]
        is_sample = (any(bucket.band is not None for bucket, _ in claims) for _, claims in wanted)
        written = list(self._pool.map(self._write, (window for window, _ in wanted), is_sample))
        for (_, claims), saved in zip(wanted, written, strict=True):
            for bucket, merit in () if saved else claims:
                self._merits[bucket].remove(merit)
                self._withheld[bucket] += 1
        return list(filter(None, written))

    def _claim(self, event: Event) -> tuple[Bucket, float] | None:
        """The bucket in which the event's clip would have a place, and its merit there."""
        if isinstance(event.found, Detection):
            day = int((event.start + event.recording.utc_offset_s) // 86400)
            bucket, merit = Bucket(None, event.found.label, day), event.found.knownness
            if event.recording.outcome == "live" and (place := self._place_in_sample(event, bucket)):
                return place, merit
        else:
            bucket, merit = Bucket(event.group), event.likeness or 0
        if bucket not in self._merits:
            self._merits[bucket] = clips.merits(self._db, bucket)
        held = self._merits[bucket]
        if event.group:
            has_place, assured = len(held) < PER_GROUP, _ASSURED
        else:
            assured = PER_CLASS_AND_DAY
            has_place = len(held) < assured or merit >= sorted(held)[-assured] + _CLEARLY_BETTER
        is_assured = len(held) < assured and self._withheld[bucket] < _ASSURED
        is_free = is_assured and (event.fresh or not event.recording.path)
        if not has_place or not (is_free or self._spend(_ASSURED_BURST if is_assured else _BURST)):
            return None
        held.append(merit)
        return bucket, merit

    def _place_in_sample(self, event: Event, bucket: Bucket) -> Bucket | None:
        """Live audio can't be cut again, so validation gets the first of each tenth of the scores, four times a day."""

        def band(hour: float, knownness: float) -> int:
            return int(hour % 24 // 6 * 10 + min(9, 10 * sigmoid(knownness)))

        knownness = event.found.knownness
        own = bucket._replace(band=band((event.start + event.recording.utc_offset_s) / 3600, knownness))
        if own not in self._merits:
            self._merits[own] = [
                merit for hour, merit in clips.sampled(self._db, bucket) if band(hour, merit) == own.band
            ]
        if self._merits[own] or self._withheld[own] >= _ASSURED:
            return None
        self._merits[own].append(knownness)
        return own

    def _spend(self, burst: int) -> bool:
        """Take a clip from the allowance, if any of that is left."""
        now = time.monotonic()
        if is_left := self._spent_until <= now + burst / _CLIPS_A_SECOND:
            self._spent_until = max(self._spent_until, now) + 1 / _CLIPS_A_SECOND
        return is_left

    def _write(self, decided: Decided, is_sample: bool) -> Saved | None:
        recording, window, verdict, _, events = decided
        audio = window.at_32_khz()
        is_named_speech = names_speech(detection.label for detection in verdict.detections)
        if not self._settings.save_speech and (is_named_speech or self._has_speech(audio)):
            for event in events:
                event.speech = True
            return None
        end_s = window.offset_s + window.duration_s
        saved = clips.write(self._db, audio, recording.key, window.channel, end_s, is_sample)
        for event in events:
            event.clip = saved.name if saved else None
        return saved
