"""What a write does when the disk is full: wait, or leave it for another day."""

import errno
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import structlog

from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_model.errors import BioprofError

Result = TypeVar("Result")
_RETRY_S = 1
_log = structlog.get_logger()


def waiting_for_room(write: Callable[[], Result], threads: Threads, health: Health) -> Result:
    """Wait out a full disk."""
    while True:
        try:
            result = write()
        except (sqlite3.OperationalError, OSError) as error:
            if not may_pass(error):
                raise
            if not health.trouble:
                health.trouble = f"the store can't be written ({error}); free some space, and analysis will go on"
                _log.error("waiting for the disk", reason=health.trouble)
            health.progressed()
            if threads.stopping.wait(_RETRY_S):
                raise BioprofError("stopped while the disk was full; what wasn't stored will be read again") from error
        else:
            if health.trouble:
                _log.info("the store can be written again")
            health.trouble = None
            return result


def may_pass(error: BaseException | None) -> bool:
    """A full disk shows as any of the first three, depending on which of SQLite's files needed the room."""
    passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)
    is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
    return is_full or getattr(error, "sqlite_errorcode", 0) & 0xFF in passing


@contextmanager
def if_room() -> Iterator[None]:
    """Around a write that can wait for another day."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if not may_pass(error):
            raise
