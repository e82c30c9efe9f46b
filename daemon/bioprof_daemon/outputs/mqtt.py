"""Events and alerts over MQTT, announced to Home Assistant."""

import json
import re
import sqlite3
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.outputs.feed import UndeliveredError
from bioprof_daemon.process import tls
from bioprof_daemon.records import short_hash
from bioprof_daemon.store.alerts import describe, kinds_to_send
from bioprof_daemon.store.events import public

_CONFIRM_S, _TODAY_S = 10, 10
_UNREACHABLE = "the broker can't be reached"
_STATION_SENSORS = {
    "species_today": ("species today", "{{ value_json.count }}", None),
    "first_record": ("last first record", "{{ value_json.label }}", None),
    "new_sound": ("last new sound", "{{ value_json.start }}", "timestamp"),
}
_SENSORS = (
    ("detection", "last detection", "{{ value_json.label }}", None),
    ("unknown", "last unknown sound", "{{ value_json.start }}", "timestamp"),
)


def slug(name: str) -> str:
    """Safe as one level of a topic and as an id. Names that need changing get a hash, so that two stay two."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if plain == name else f"{plain}_{short_hash(name)[:6]}"


def broker_address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (8883 if parts.scheme == "mqtts" else 1883)


class Mqtt:
    def __init__(self, settings: Settings, station_id: str) -> None:
        assert settings.mqtt
        parts = urlsplit(url := settings.mqtt.get_secret_value())
        self._station, self._sources = settings.station, [source.name for source in settings.sources]
        self._root, self._kinds = f"bioprof/{slug(settings.station)}", kinds_to_send(settings.notify_first_of_year)
        self._connected, self._closed, self._refusal = threading.Event(), threading.Event(), _UNREACHABLE
        self._told: list[str] | None = None
        # Given the same id, a broker ends a half-open connection at once, so that its will can't come after "online".
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"bioprof{short_hash(station_id, self._root)[:16]}")
        if parts.username:
            client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
        if parts.scheme == "mqtts":
            client.tls_set_context(tls.context(settings.ca_file))
        client.will_set(f"{self._root}/status", "offline", 1, retain=True)
        client.reconnect_delay_set(1, 15)
        client.on_connect, client.on_disconnect = self._on_connect, lambda *_: self._connected.clear()
        client.on_connect_fail = self._on_connect_fail
        client.connect_async(*broker_address(url), keepalive=30)
        client.loop_start()

    def send_events(self, rows: Sequence[sqlite3.Row]) -> None:
        """Every event goes to one topic. Home Assistant's sensors follow only fresh ones."""
        messages = []
        for row in rows:
            if not row["replayed"] and row["kind"] != "missed":
                event = public(row)
                messages.append((f"{self._root}/events", event, False))
                if row["fresh"] and row["kind"] != "retracted":
                    messages.append((f"{self._root}/sources/{slug(row['source'])}/{event['event']}", event, True))
        self._publish(messages)

    def send_alerts(self, rows: Sequence[sqlite3.Row]) -> None:
        messages = [(f"{self._root}/alerts", describe(row), False) for row in rows if row["kind"] in self._kinds]
        lasts = {row["kind"]: describe(row) for row in rows if row["kind"] in _STATION_SENSORS}
        self._publish([*messages, *((f"{self._root}/{kind}", alert, True) for kind, alert in lasts.items())])

    def keep_telling(self, species_today: Callable[[], list[str]]) -> None:
        """Until closed: today's species, whenever they change, as they also do at midnight."""
        while not self._closed.wait(_TODAY_S if self._told is not None else 1):
            if self._connected.is_set() and (names := species_today()) != self._told:
                today = json.dumps({"count": len(names), "species": names})
                self._client.publish(f"{self._root}/species_today", today, 1, retain=True)
                self._told = names

    def close(self) -> None:
        """A clean goodbye cancels the will, so say it ourselves."""
        self._closed.set()
        if self._connected.is_set():
            self._client.publish(f"{self._root}/status", "offline", 1, retain=True)
            self._client.disconnect()
            self._client.loop_stop()

    def _publish(self, messages: Iterable[tuple[str, dict[str, Any], bool]]) -> None:
        if not self._connected.wait(2):
            raise UndeliveredError(self._refusal)
        receipts = [self._client.publish(topic, json.dumps(payload), 1, retain) for topic, payload, retain in messages]
        deadline = time.monotonic() + _CONFIRM_S
        for receipt in receipts:
            if not receipt.rc:
                receipt.wait_for_publish(max(0.01, deadline - time.monotonic()))
            if receipt.rc or not receipt.is_published():
                raise UndeliveredError("the broker didn't confirm a message")

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._refusal = f"the broker refused us: {reason}"
            return
        for topic, config in self._discovery():
            client.publish(topic, json.dumps(config), 1, retain=True)
        client.publish(f"{self._root}/status", "online", 1, retain=True)
        self._told = None
        self._connected.set()

    def _on_connect_fail(self, *_: Any) -> None:
        """Paho calls this while it handles the error, without passing that on."""
        error = sys.exception()
        self._refusal = tls.refusal(error) if isinstance(error, ssl.SSLCertVerificationError) else _UNREACHABLE

    def _discovery(self) -> Iterator[tuple[str, dict[str, Any]]]:
        node = f"bioprof_{slug(self._station)}"
        sensors: list[tuple[Any, ...]] = [(kind, kind, *sensor) for kind, sensor in _STATION_SENSORS.items()]
        sensors += [
            (f"{slug(source)}_{kind}", f"sources/{slug(source)}/{kind}", f"{source} {title}", *reading)
            for source in self._sources
            for kind, title, *reading in _SENSORS
        ]
        for key, topic, title, template, device_class in sensors:
            config = {
                "name": title,
                "unique_id": f"{node}_{key}",
                "state_topic": f"{self._root}/{topic}",
                "json_attributes_topic": f"{self._root}/{topic}",
                "value_template": template,
                "availability_topic": f"{self._root}/status",
                "device": {"identifiers": [node], "name": f"BioPROF {self._station}", "model": "BioPROF"},
            }
            config |= {"device_class": device_class} if device_class else {}
            yield f"homeassistant/sensor/{node}/{key}/config", config
