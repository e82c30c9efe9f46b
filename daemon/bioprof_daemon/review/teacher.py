"""Lessons that the page asks for."""

import subprocess
import sys
import threading

from bioprof_daemon.settings import Settings
from bioprof_model.errors import BioprofError


class Teacher:
    """Runs `bioprof teach` in a process of its own and at low priority, so that analysis goes on."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self.error: str | None = None

    @property
    def running(self) -> bool:
        return self._lock.locked()

    def start(self, *flags: str) -> None:
        if not self._lock.acquire(blocking=False):
            raise BioprofError("a lesson is already running; wait for it")
        self.error = None
        threading.Thread(target=self._run, args=flags, daemon=True).start()

    def _run(self, *asked: str) -> None:
        given = {name: getattr(self._settings, name) for name in ("state_dir", "bundle", "encoder", "device")}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]
        try:
            command = ["nice", sys.executable, "-P", "-m", "bioprof_daemon.cli", "teach", "--config=/dev/null", *flags]
            command += asked
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                self.error = (result.stderr.splitlines() or ["teaching was killed"])[-1].removeprefix("bioprof: ")
        finally:
            self._lock.release()
