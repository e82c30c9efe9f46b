"""Whether a file's audio was recorded just now, or is backlog."""

import threading
import time

from bioprof_daemon.records import Recording

_UNDATED_BURST_S = 300


class Freshness:
    def __init__(self, fresh_s: float) -> None:
        self._fresh_s, self._lock = fresh_s, threading.Lock()
        self._undated_until: dict[str, float] = {}

    def __call__(self, recording: Recording, end_s: float) -> bool:
        """Ask once for each window; this one ends at `end_s`."""
        now = time.monotonic()
        if recording.replaces or abs(time.time() - recording.start - end_s) > self._fresh_s:
            return False
        if recording.time_source != "mtime":
            return True
        # Copying a card makes every file on it look new. But new audio can't come faster than it is recorded.
        with self._lock:
            until = max(now, self._undated_until.get(recording.source, 0)) + recording.hop_s
            if is_fresh := until <= now + _UNDATED_BURST_S:
                self._undated_until[recording.source] = until
            return is_fresh
