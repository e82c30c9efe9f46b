"""Where files go by default, and how they are replaced without a half-written moment."""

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
    """A path as valid Unicode. Bytes that aren't UTF-8 appear as \\x escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes the place of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield draft
        for path in draft.rglob("*") if draft.is_dir() else [draft]:
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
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
