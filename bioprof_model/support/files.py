"""Where files go by default, and how they are replaced without a half-written moment."""

import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def default_state_dir() -> Path:
    """systemd's state folder for this service, else the user's."""
    return Path(os.environ.get("STATE_DIRECTORY", "").split(":")[0] or platformdirs.user_state_dir("bioprof"))


def cache_dir() -> Path:
    """For what can be made again: prepared encoders and training embeddings."""
    chosen = os.environ.get("BIOPROF_CACHE_DIR") or os.environ.get("CACHE_DIRECTORY", "").split(":")[0]
    return Path(chosen or platformdirs.user_cache_dir("bioprof"))


def printable(path: str | Path) -> str:
    """A path or argument as valid Unicode, in any locale. Bytes that aren't UTF-8 appear as \\x escapes."""
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


def as_file_name(text: str) -> str:
    """The reverse, for a locale whose encoding may lack some of its characters."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def shortened(name: str, limit: int = 200) -> str:
    """At most `limit` bytes, to leave room for a suffix in the 255 of a file's name. Names that differ stay apart."""
    if len(data := name.encode()) <= limit:
        return name
    return f"{data[: limit - 9].decode(errors='ignore')}~{hashlib.sha256(data).hexdigest()[:8]}"


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Around each write to a SQLite database in `folder`, among all threads and processes.

    In SQLite up to 3.51.2, a write that meets another connection's checkpoint can corrupt a database in WAL mode.
    A checkpoint runs as part of a commit, after SQLite has given up its own lock, so this one lasts until that ends.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes the place of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield draft
        for path in draft.rglob("*") if draft.is_dir() else [draft]:
            if path.is_file():
                sync(path)
        if draft.is_dir() and target.is_dir():
            # A folder can't be renamed over another. Readers fall back on `previous` between the two renames.
            shutil.rmtree(previous(target), ignore_errors=True)
            target.rename(previous(target))
            draft.rename(target)
            shutil.rmtree(previous(target))
        else:
            draft.replace(target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def previous(folder: Path) -> Path:
    """Where a folder's old contents are while `replacing` swaps it."""
    return folder.parent / f".{folder.name}.previous"
