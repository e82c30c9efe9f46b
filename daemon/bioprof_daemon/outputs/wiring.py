"""The outputs that the settings ask for."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from bioprof_daemon.health import Health
from bioprof_daemon.metrics import Metrics
from bioprof_daemon.outputs.feed import Deliver, Feed
from bioprof_daemon.outputs.stdout import Printer
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.feeds import Table

_LAST_MESSAGES_S = 5


@contextmanager
def open_outputs(
    settings: Settings, db: Database, health: Health, metrics: Metrics, printer: Printer
) -> Iterator[list[Callable[[], None]]]:
    """Yields the functions to call when there is something new in the store."""
    wakers = []
    with ExitStack() as stack:

        def feed(name: str, table: Table, deliver: Deliver, may_wait: Callable[[], bool] = lambda: False) -> None:
            started = Feed(name, table, deliver, db, health, metrics)
            stack.callback(started.close, _LAST_MESSAGES_S, may_wait)
            wakers.append(started.wake)

        # A slow reader, such as a pager, is waited for, unless we are told to stop.
        feed("stdout", "events", printer, lambda: not health.was_signalled)
        stack.enter_context(redirect_stdout(sys.stderr))  # whatever a library prints is not an event
        if settings.mqtt:
            from bioprof_daemon.outputs.mqtt import Mqtt

            mqtt = Mqtt(
                settings.mqtt.get_secret_value(), settings.station, [source.name for source in settings.sources]
            )
            stack.callback(mqtt.close)
            feed("mqtt", "events", mqtt.send_events)
            feed("mqtt-alerts", "alerts", mqtt.send_alerts)
        for number, url in enumerate(settings.notify, 1):
            from bioprof_daemon.outputs.notify import Notifier

            feed(f"notify-{number}", "alerts", Notifier(url.get_secret_value(), number, settings.station).send)
        yield wakers
