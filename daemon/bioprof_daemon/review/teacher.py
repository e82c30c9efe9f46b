"""Lessons that the page asks for."""

import subprocess
import sys
import threading

from bioprof_daemon.settings import Settings
from bioprof_daemon.store import labels, lessons
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError


class Teacher:
    """Runs `bioprof teach` in a process of its own and at low priority, so that analysis goes on."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._settings, self._db, self._lock = settings, db, threading.Lock()
        self._failure: tuple[object, str] | None = None

    @property
    def running(self) -> bool:
        return self._lock.locked()

    @property
    def error(self) -> str | None:
        """Of the last lesson, for as long as the labels and lessons are those that it met."""
        return self._failure[1] if self._failure and self._failure[0] == self._state() else None

    def start(self, *flags: str) -> None:
        if not self._lock.acquire(blocking=False):
            raise BioprofError("a lesson is already running; wait for it")
        self._failure = None
        threading.Thread(target=self._run, args=(self._state(), flags), daemon=True).start()

    def _state(self) -> object:
        return labels.revision(self._db), lessons.state(self._db)

    def _run(self, state: object, asked: tuple[str, ...]) -> None:
        given = {name: getattr(self._settings, name) for name in ("state_dir", "bundle", "encoder", "device")}
        flags = [*asked, *(f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value)]
        try:
            command = ["nice", sys.executable, "-P", "-m", "bioprof_daemon.cli", "teach", "--config=/dev/null", *flags]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                last_line = (result.stderr.splitlines() or ["teaching was killed"])[-1]
                self._failure = state, last_line.rpartition("bioprof: ")[2]
        finally:
            self._lock.release()
