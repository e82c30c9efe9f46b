"""Alerts as notifications and webhooks, through Apprise."""

import copy
import logging
import re
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

import apprise
import structlog

from bioprof_daemon.outputs.feed import UndeliveredError
from bioprof_daemon.store.alerts import describe
from bioprof_model.errors import UsageError

_MAX_LINES = 10
_MAX_REFUSALS = 3
_MAX_WAIT_S = 7 * 86400
_REFUSED = re.compile(r"error[= ](?!408|429)4\d\d(\d\d)?\b")  # ntfy adds two digits of its own


def recipients(url: str, number: int) -> list[Any]:
    """A service for each recipient that the address names. Apprise says only whether all were reached."""
    services = apprise.Apprise()
    if not services.add(url):
        raise UsageError(
            f"`notify` entry {number} is not an Apprise URL; write it like ntfy://topic or json://host/path"
        )
    found = []
    for service in services:
        lists = {name: own for name in ("targets", "topics", "channels") if (own := vars(service).get(name))}
        if len(service) < 2 or not lists or not all(isinstance(own, list) for own in lists.values()):
            found.append(service)
            continue
        for name, target in ((name, target) for name, own in lists.items() for target in own):
            found.append(single := copy.copy(service))
            vars(single).update({other: [] for other in lists} | {name: [target]})
    return found


class Notifier:
    """To one recipient. A message is given up when it has been refused three times, or has waited for a week."""

    def __init__(self, service: Any, name: str, station: str, kinds: Sequence[str]) -> None:
        self._apprise, self._name, self._station, self._kinds = apprise.Apprise(service), name, station, kinds
        self._refusals, self._first = 0, 0
        self._was_refused, service.logger = False, logging.Logger(name, logging.WARNING)
        service.logger.addFilter(self._note_refusal)

    def send(self, rows: Sequence[sqlite3.Row]) -> None:
        """Alerts that waited out an outage go as one message."""
        if not (rows := [row for row in rows if row["kind"] in self._kinds]):
            return
        if self._first != rows[0]["seq"]:
            self._refusals, self._first = 0, rows[0]["seq"]
        lines = [describe(row)["message"] for row in rows[-_MAX_LINES:]]
        lines += [f"And {len(rows) - _MAX_LINES} earlier."] * (len(rows) > _MAX_LINES)
        self._was_refused = False
        if self._apprise.notify("\n".join(lines), f"BioPROF {self._station}", body_format=apprise.NotifyFormat.TEXT):
            return
        self._refusals += self._was_refused
        if self._refusals < _MAX_REFUSALS and time.time() - rows[-1]["time"] < _MAX_WAIT_S:
            raise UndeliveredError("the service can't be reached, or refused the message")
        structlog.get_logger().error(
            "alerts are given up; check this `notify` address", output=self._name, alerts=len(rows)
        )

    def _note_refusal(self, record: logging.LogRecord) -> bool:
        """Only the service's log tells a refusal from an outage. That may quote a password, so it goes no further."""
        self._was_refused |= bool(_REFUSED.search(record.getMessage()))
        return False
