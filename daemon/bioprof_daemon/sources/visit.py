"""A request to read one file, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bioprof_daemon.records import Copy, Recording, Signature
from bioprof_daemon.settings import Folder


@dataclass
class FileVisit:
    folder: Folder
    path: Path
    settled: bool = True
    """The file has stopped changing, so it is complete unless it looks unfinished."""
    abandoned: bool = True
    """It has stopped for so long that it is taken as it is."""
    expected: Signature | None = None
    """The file's signature when those two were judged. A visit may wait long for its turn."""
    redo: Recording | None = None
    """For `bioprof reanalyse`: a second hearing of a stored recording, to begin or go on with."""
    finished: Callable[["FileVisit"], None] = lambda _: None
    """Called once everything from this visit is stored."""
    progressed: Callable[[], None] | None = None
    """Called during slow steps, to show that they are moving."""
    recording: Recording | None = None
    """Kept up to date by the reader."""
    copies: list[Copy] = field(default_factory=list)
    """Set by the reader: this file or the recording's earlier one, if that is only a copy."""
    is_copy: bool = False
    deferred: bool = False
    """Set by the reader if what the file is depends on another that is still being read."""
    error: str | None = None
    """Set by the reader if the system couldn't read the file, which may pass."""
