"""Which events are worth a person's attention: new sounds, a station's firsts, and the species that were asked for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import Event
from bioprof_daemon.store import alerts, events, groups
from bioprof_daemon.store.database import Database
from bioprof_model.decision import Detection
from bioprof_model.labels import NOT_SPECIES
from bioprof_model.model import Model

NEW_SOUND_OCCURRENCES = 3
_ABSENT_S = 7 * 86400
_RUN_GAP_S = _CLOCK_SLACK_S = 60
_NEW_SOUND_BURST = 3
_DAY_S = 86400


@dataclass
class _Recorder:
    heard_until: float = -math.inf
    """The end of its last unknown sound, in recording time."""
    alerted: float = -math.inf
    new_sounds_until: float = -math.inf
    """Each new sound moves this on by a cool-down, and it may be only `_NEW_SOUND_BURST` of those ahead."""
    announced_in_run: float = -math.inf

    def forget_the_future(self, now: float, cooldown_s: float) -> None:
        """Times from while the clock was fast would hold back every alert until it had caught up."""
        if max(self.alerted, self.announced_in_run) > now + _CLOCK_SLACK_S:
            self.alerted = self.announced_in_run = -math.inf
        if self.new_sounds_until > now + _NEW_SOUND_BURST * cooldown_s + _CLOCK_SLACK_S:
            self.new_sounds_until = -math.inf
        if self.heard_until > now + 86400:  # a recorder's own clock may well be some hours ahead
            self.heard_until = -math.inf


class Alerts:
    """A new sound doesn't wait for the cool-down after an earlier alert. One that is back after a week does."""

    def __init__(self, db: Database, cooldown_s: float) -> None:
        self._db, self._cooldown_s = db, cooldown_s
        self._recorders: dict[tuple[str, str], _Recorder] = defaultdict(_Recorder)
        self._announced: dict[tuple[int, str, str], None] = {}
        self._unsaved: dict[tuple[int, str, str], list[float]] = defaultdict(list)
        for row in alerts.latest(db, 200, alerts.ABOUT_UNKNOWNS):
            self._raised((row["group_id"], row["source"], row["recorder"] or row["source"]), row["kind"], row["time"])

    def consider(self, event: Event, now: float) -> str | None:
        """The kind of alert that this unknown event raises, if any. Ask in order, and call `saved` after storing."""
        assert event.group
        sound = event.group, event.recording.source, event.recording.recorder
        earlier = self._unsaved[sound][-NEW_SOUND_OCCURRENCES:]
        self._unsaved[sound].append(event.start)
        if not event.fresh:
            return None
        earlier += groups.last_heard(self._db, *sound, event.start + 86400, NEW_SOUND_OCCURRENCES)
        recorder = self._recorders[sound[1:]]
        recorder.forget_the_future(now, self._cooldown_s)
        if event.start - recorder.heard_until > _RUN_GAP_S:
            recorder.announced_in_run = -math.inf
        recorder.heard_until = max(recorder.heard_until, event.start + event.found.duration_s)
        is_new = len(earlier) < NEW_SOUND_OCCURRENCES and sound not in self._announced
        has_credit = recorder.new_sounds_until <= now + (_NEW_SOUND_BURST - 1) * self._cooldown_s
        if is_new and has_credit and now - recorder.announced_in_run >= max(self._cooldown_s, _RUN_GAP_S):
            return self._raised(sound, "new_sound", now)
        is_back = bool(earlier) and event.start - max(earlier) >= _ABSENT_S
        if is_back and now - recorder.alerted >= self._cooldown_s:
            return self._raised(sound, "unknown", now)
        return None

    def saved(self) -> None:
        self._unsaved.clear()

    def _raised(self, sound: tuple[int, str, str], kind: str, now: float) -> str:
        recorder = self._recorders[sound[1:]]
        recorder.alerted = now
        if kind == "new_sound":
            recorder.announced_in_run = now
            recorder.new_sounds_until = max(recorder.new_sounds_until, now) + self._cooldown_s
            self._announced = dict.fromkeys([*self._announced, sound][-1000:])
        return kind


class Firsts:
    """Only fresh audio raises an alert, but what a backlog held counts as heard."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._asked, self._tells_years = db, settings.notify_species, settings.notify_first_of_year
        self._looked_up: set[tuple[str, int]] = set()
        self._model: Model | None = None
        self._wanted: set[str] = set()
        self._told = {
            (row["label"], row["recorder"], row["start"][:10]) for row in alerts.latest(db, 1000, ("species",))
        }

    def consider(self, found: Sequence[Event], model: Model) -> Iterator[tuple[str, Event]]:
        """Each alert's kind, and its event. Ask before the events are stored."""
        if model is not self._model:
            self._model, self._wanted = model, {own for name in self._asked for own in _names(name, model)}
        for event in found:
            if not (event.fresh and isinstance(detection := event.found, Detection)):
                continue
            offset_s = event.recording.utc_offset_s
            local = datetime.fromtimestamp(event.start + offset_s, UTC)
            new_year = datetime(local.year, 1, 1, tzinfo=UTC).timestamp() - offset_s
            if detection.label not in NOT_SPECIES and (detection.label, local.year) not in self._looked_up:
                self._looked_up.add((detection.label, local.year))
                if not events.was_heard(self._db, detection, new_year, event.start + _DAY_S):
                    if not events.was_heard(self._db, detection, -math.inf, new_year):
                        yield "first_record", event
                    elif self._tells_years:
                        yield "first_of_year", event
            visit = detection.label, event.recording.recorder, f"{local:%Y-%m-%d}"
            if self._wanted & {detection.label, detection.scientific_name} and visit not in self._told:
                self._told = {own for own in self._told if own[2] >= visit[2][:7]} | {visit}
                yield "species", event


def _names(asked: str, model: Model) -> list[str]:
    """The labels or scientific names that its detections would have."""
    names = [model.bundle.labels[number] for number in model.classes_called(asked)] if model.bundle else []
    if model.names and (number := model.species_called(asked)) >= 0:
        names.append(model.names.scientific[number] or model.names.labels[number])
    if not names:
        structlog.get_logger().warning("`notify_species` has a name that the model doesn't know", name=asked)
    return names
