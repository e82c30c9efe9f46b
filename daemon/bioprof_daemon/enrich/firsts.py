"""Which detections are worth a person's attention: a station's firsts, and the species that were asked for."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import structlog

from bioprof_daemon.records import Event
from bioprof_daemon.settings import Settings
from bioprof_daemon.store import alerts, events
from bioprof_daemon.store.database import Database
from bioprof_model.decision import Detection
from bioprof_model.labels import NOT_SPECIES
from bioprof_model.model import Model

_DAY_S = 86400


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
