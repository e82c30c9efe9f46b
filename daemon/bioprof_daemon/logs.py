"""The daemon's own log, on standard error. Standard output is for events alone."""

import logging
import sys
import threading
import time
from typing import Any

import structlog

_BURST, _PERIOD_S = 20, 60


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


def configure() -> None:
    stamp: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    as_json: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    readable = [structlog.dev.ConsoleRenderer(pad_event_to=0, exception_formatter=structlog.dev.plain_traceback)]
    render = readable if sys.stderr.isatty() else as_json
    structlog.configure([RateLimit(), *stamp, *render], logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    handler = logging.StreamHandler()
    steps = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=stamp, processors=steps))
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("bioprof_model").setLevel(logging.INFO)
    logging.getLogger("apprise").disabled = True  # its messages quote URLs, which hold passwords
