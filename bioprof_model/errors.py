"""Errors that users are meant to read, and how a command reports them."""

import io
import os
import signal
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress


class BioprofError(Exception):
    """The work failed. The message is one line that names the cause and the cure."""

    exit_status = 1


class UsageError(BioprofError):
    """A flag, setting or argument is wrong."""

    exit_status = 2


class AudioError(BioprofError):
    """A recording can't be read. `kind` is one of `KINDS`, few enough to be a metric label."""

    KINDS = ("empty", "nul_filled", "unsupported", "limit", "unreadable", "unexpected")

    def __init__(self, message: str, kind: str = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind

    @classmethod
    def unexpected(cls, error: Exception) -> "AudioError":
        """A fault of ours or of a library, met in one file. It must fail that file only."""
        return cls(f"unexpected error ({type(error).__name__}: {error}); please report it", "unexpected")


def exit_status(program: str, command: Callable[[], int | None]) -> int:
    """Run a command, turning an expected failure into one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    try:
        status = command() or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has left, as `| head` does. Without this, the flush at exit fails a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (BioprofError, OSError, sqlite3.Error) as error:
        cure = "; check that the disk has room" * isinstance(error, sqlite3.Error)
        with suppress(OSError):
            print(f"{program}: {' '.join(str(error).splitlines())}{cure}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        return 130
