"""The outputs that the settings ask for."""

import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import datetime, timedelta

from bioprof_daemon.config.settings import Settings, zone
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.outputs.feed import Deliver, Feed
from bioprof_daemon.outputs.stdout import Printer
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.store import alerts, events
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room
from bioprof_daemon.store.feeds import Table

_LAST_MESSAGES_S = 5


@contextmanager
def open_outputs(
    settings: Settings, db: Database, threads: Threads, metrics: Metrics, printer: Printer
) -> Iterator[list[Callable[[], None]]]:
    """Yields the functions to call when there is something new in the store."""
    wakers = []
    with ExitStack() as stack:

        def feed(name: str, table: Table, deliver: Deliver, may_wait: Callable[[], bool] = lambda: False) -> None:
            started = Feed(name, table, deliver, db, threads, metrics)
            stack.callback(started.close, _LAST_MESSAGES_S, may_wait)
            wakers.append(started.wake)

        # A slow reader, such as a pager, is waited for, unless we are told to stop.
        feed("stdout", "events", printer, lambda: not threads.was_signalled)
        stack.enter_context(redirect_stdout(sys.stderr))  # whatever a library prints is not an event
        metrics.species_today.set_function(lambda: len(_species_today(db, settings)))
        if settings.mqtt:
            from bioprof_daemon.outputs.mqtt import Mqtt

            mqtt = Mqtt(settings, _station_id(db))
            stack.callback(mqtt.close)
            feed("mqtt", "events", mqtt.send_events)
            feed("mqtt-alerts", "alerts", mqtt.send_alerts)
            threads.spawn("mqtt-today", lambda: mqtt.keep_telling(lambda: _species_today(db, settings)))
        for number, url in enumerate(settings.notify, 1):
            from bioprof_daemon.outputs.notify import Notifier, recipients

            for place, service in enumerate(recipients(url.get_secret_value(), number), 1):
                name = f"notify-{number}" + f".{place}" * (place > 1)
                kinds = alerts.kinds_to_send(settings.notify_first_of_year)
                feed(name, "alerts", Notifier(service, name, settings.station, kinds).send)
        yield wakers


def _species_today(db: Database, settings: Settings) -> list[str]:
    midnight = datetime.now(zone(settings.timezone)).replace(hour=0, minute=0, second=0, microsecond=0)
    return events.species_between(db, midnight.timestamp(), (midnight + timedelta(1)).timestamp())


def _station_id(db: Database) -> str:
    """The same at each start, and another for each state folder."""
    if not (own := db.fact("station_id")):
        own = secrets.token_hex(8)
        with if_room():
            db.set_fact("station_id", own)
    return own
