"""Whether the daemon's work is moving, and if not, why. /healthz and the watchdog ask."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Health:
    def __init__(self) -> None:
        self.trouble: str | None = None
        """Something that holds up the work and that a restart wouldn't cure."""
        self._busy: dict[int, tuple[str, float]] = {}

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """Around a step that should end soon. Waiting for work is not one."""
        self._busy[threading.get_ident()] = task, time.monotonic()
        try:
            yield
        finally:
            del self._busy[threading.get_ident()]

    def progressed(self) -> None:
        """Restart the clock of this thread's step."""
        if step := self._busy.get(threading.get_ident()):
            self._busy[threading.get_ident()] = step[0], time.monotonic()

    def stalled(self, limit_s: float) -> str | None:
        """The task, if there is one, that hasn't moved for `limit_s`."""
        return next((task for task, since in self._busy.copy().values() if time.monotonic() - since > limit_s), None)

    def problem(self, limit_s: float) -> str | None:
        return f"{task} has stalled" if (task := self.stalled(limit_s)) else self.trouble
