"""Alerts as notifications and webhooks, through Apprise."""

import sqlite3
from collections.abc import Sequence

import apprise

from bioprof_daemon.outputs.feed import UndeliveredError
from bioprof_daemon.store.alerts import describe
from bioprof_model.errors import UsageError

_MAX_LINES = 10


class Notifier:
    def __init__(self, url: str, number: int, station: str) -> None:
        self._apprise, self._station = apprise.Apprise(), station
        if not self._apprise.add(url):
            raise UsageError(
                f"`notify` entry {number} is not an Apprise URL; write it like ntfy://topic or json://host/path"
            )

    def send(self, rows: Sequence[sqlite3.Row]) -> None:
        """Alerts that waited out an outage go as one message."""
        lines = [describe(row)["message"] for row in rows[-_MAX_LINES:]]
        lines += [f"And {len(rows) - _MAX_LINES} earlier."] * (len(rows) > _MAX_LINES)
        title = f"BioPROF {self._station}"
        if not self._apprise.notify("\n".join(lines), title, body_format=apprise.NotifyFormat.TEXT):
            raise UndeliveredError("the service can't be reached, or refused the message")
