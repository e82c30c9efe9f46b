"""Which unknown events are worth a person's attention."""

import math
from collections import defaultdict
from dataclasses import dataclass

from bioprof_daemon.records import Event
from bioprof_daemon.store.database import Database

NEW_SOUND_OCCURRENCES = 3
_RUN_GAP_S = 60
_NEW_SOUND_BURST = 3


@dataclass
class _Source:
    heard_until: float = -math.inf
    """The end of its last unknown window, in recording time."""
    alerted: float = -math.inf
    new_sounds_until: float = -math.inf
    """Each new sound moves this on by a cool-down, and it may be only `_NEW_SOUND_BURST` of those ahead."""
    announced_in_run: float = -math.inf


class Alerts:
    """A run of unknown windows is one alert, followed by a cool-down. A new sound doesn't wait for an old one's."""

    def __init__(self, db: Database, cooldown_s: float) -> None:
        self._cooldown_s = cooldown_s
        self._sources: dict[str, _Source] = defaultdict(_Source)
        self._announced: dict[int, None] = {}
        for row in reversed(db.execute("SELECT * FROM alerts ORDER BY seq DESC LIMIT 100").fetchall()):
            self._raised(self._sources[row["source"]], row["kind"], row["group_id"], row["time"])

    def consider(self, event: Event, occurrences: int, now: float) -> str | None:
        """The kind of alert that this unknown event raises, if any. Its group has been heard `occurrences` times."""
        if not event.fresh:
            return None
        source = self._sources[event.recording.source]
        if begins_run := event.start - source.heard_until > _RUN_GAP_S:
            source.announced_in_run = -math.inf
        source.heard_until = max(source.heard_until, event.start + event.window.duration_s)
        is_new = occurrences <= NEW_SOUND_OCCURRENCES and event.group not in self._announced
        has_credit = source.new_sounds_until <= now + (_NEW_SOUND_BURST - 1) * self._cooldown_s
        if is_new and has_credit and now - source.announced_in_run >= max(self._cooldown_s, _RUN_GAP_S):
            return self._raised(source, "new_sound", event.group, now)
        if begins_run and now - source.alerted >= self._cooldown_s:
            return self._raised(source, "unknown", event.group, now)
        return None

    def _raised(self, source: _Source, kind: str, group: int | None, now: float) -> str:
        source.alerted = now
        if kind == "new_sound" and group:
            source.announced_in_run = now
            source.new_sounds_until = max(source.new_sounds_until, now) + self._cooldown_s
            self._announced = dict.fromkeys([*self._announced, group][-1000:])
        return kind
