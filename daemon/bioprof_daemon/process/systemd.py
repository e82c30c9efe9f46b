"""systemd's notification protocol. Outside a unit it does nothing."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_EXTEND_EVERY_S = 20


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.settimeout(1)
            connection.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_s() -> float | None:
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or None


@contextmanager
def starting() -> Iterator[None]:
    """Keep extending the start-up time-out: a first start downloads and prepares the encoder."""
    ready = threading.Event()

    def extend() -> None:
        while not ready.wait(_EXTEND_EVERY_S):
            notify(f"EXTEND_TIMEOUT_USEC={3 * _EXTEND_EVERY_S * 10**6}")

    threading.Thread(target=extend, daemon=True).start()
    try:
        yield
    finally:
        ready.set()
