"""The daemon's own log, on standard error. Standard output is for events alone."""

import logging
import os
import select
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import structlog

_BURST, _PERIOD_S = 20, 60
_BLOCKED_S = 2


class RateLimit:
    """Lets each message through `_BURST` times a minute, and says on the next how many were left out."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def __call__(self, _logger: Any, _level: str, entry: Any) -> Any:
        with self._lock:
            since, count = self._seen.get(entry["event"], (time.monotonic(), 0))
            if time.monotonic() - since > _PERIOD_S:
                entry |= {"left_out_before": count - _BURST} if count > _BURST else {}
                since, count = time.monotonic(), 0
            self._seen[entry["event"]] = since, count + 1
        if count >= _BURST:
            raise structlog.DropEvent
        return entry | {"note": "more of these are left out for a minute"} if count == _BURST - 1 else entry


class _StandardError:
    """On a full disk, or with a reader that has stopped, the log loses its lines and holds up nothing."""

    def __init__(self) -> None:
        self._wait_s = _BLOCKED_S

    def write(self, text: str) -> None:
        data = text.encode(sys.stderr.encoding, "backslashreplace")
        with suppress(OSError):
            while data and select.select([], [2], [], self._wait_s)[1]:
                data = data[os.write(2, data[: select.PIPE_BUF]) :]
        self._wait_s = 0 if data else _BLOCKED_S

    def flush(self) -> None:
        """Nothing is buffered."""


def configure() -> None:
    stamp: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    as_json: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    readable = [structlog.dev.ConsoleRenderer(pad_event_to=0, exception_formatter=structlog.dev.plain_traceback)]
    render = readable if sys.stderr.isatty() else as_json
    stream: Any = _StandardError()
    structlog.configure([RateLimit(), *stamp, *render], logger_factory=structlog.WriteLoggerFactory(stream))
    handler = logging.StreamHandler(stream)
    steps = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=stamp, processors=steps))
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("bioprof_model").setLevel(logging.INFO)
    logging.getLogger("apprise").disabled = True  # its messages quote URLs, which hold passwords
