"""Events on standard output: readable on a terminal, else one JSON object a line."""

import json
import os
import select
import sqlite3
from collections.abc import Sequence
from typing import TextIO

from bioprof_daemon.outputs.feed import UndeliveredError
from bioprof_daemon.process.terminal import readable
from bioprof_daemon.store.events import public


class Printer:
    """It writes past Python's buffer, whose lock a blocked reader would hold against a clean stop."""

    def __init__(self, file: TextIO, print_replays: bool) -> None:
        self._descriptor, self._encoding, self._print_replays = file.fileno(), file.encoding, print_replays
        self._render = readable if file.isatty() else json.dumps
        self._unwritten, self._taken_to = memoryview(b""), 0
        self.problem: str | None = None
        """Why the last events couldn't be written, if they couldn't."""

    def __call__(self, rows: Sequence[sqlite3.Row]) -> None:
        """After a full disk it goes on from the middle of its line. A reader that has left ends the daemon."""
        news = (row for row in rows if row["seq"] > self._taken_to and row["kind"] != "missed")
        lines = (self._render(public(row)) + "\n" for row in news if self._print_replays or not row["replayed"])
        self._unwritten = memoryview(bytes(self._unwritten) + "".join(lines).encode(self._encoding, "backslashreplace"))
        self._taken_to = rows[-1]["seq"]
        try:
            while self._unwritten:
                self._write_some()
        except BrokenPipeError:
            raise
        except OSError as error:
            self.problem = f"standard output can't be written ({error.strerror})"
            raise UndeliveredError(self.problem) from error
        self.problem = None

    def _write_some(self) -> None:
        """Whole lines, and no more than a pipe takes in one piece, so that a stop never leaves half of one."""
        piece = bytes(self._unwritten[: select.PIPE_BUF])
        select.select([], [self._descriptor], [])
        self._unwritten = self._unwritten[os.write(self._descriptor, piece[: piece.rfind(b"\n") + 1] or piece) :]
