"""Which stored recording a file is, if any, by fingerprints of its audio.

The same audio is one recording, wherever and however often it lies.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import xxhash

from bioprof_daemon.records import Recording, Signature, short_hash
from bioprof_daemon.sources import timestamps
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from bioprof_model.audio import riff
from bioprof_model.audio.compressed import Compressed
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.wav import Wav
from bioprof_model.errors import AudioError

HEAD_BYTES = _PIECE = 4096
_PIECES = 64
_WHOLE_BYTES = 1 << 20
_REWRITTEN_BYTES = 8192
"""Encoders go back to fill in this much of a compressed file's start when they close it."""
Extent: TypeAlias = Literal["equal", "longer", "shorter"]
_EXTENTS: tuple[Extent, ...] = ("equal", "longer", "shorter")
_SPARE = re.compile(rb"(?i)(^|[^a-z])(back.?ups?|bak|copy|copies|mirror|old|duplicates?)([^a-z]|$)")


@dataclass(frozen=True)
class AudioBytes:
    """The part of an open file that holds its audio, which stays the same while headers are filled in."""

    read_file: Callable[[int, int], bytes | memoryview]
    """Takes an offset and a size."""
    start: int
    size: int
    is_wav: bool

    def head(self) -> str:
        return xxhash.xxh3_64_hexdigest(self._read(0, min(_PIECE, self.size)))

    def written(self) -> int:
        """The size without trailing NULs, which may be space set aside for what is still to come."""
        end, step = self.size, _PIECE
        while end > 0:
            start = max(0, end - step)
            if kept := len(bytes(self._read(start, end - start)).rstrip(b"\0")):
                return start + kept
            end, step = start, min(4 * step, 1 << 22)
        return 0

    def mark(self, length: int) -> str:
        """A hash of the first `length` bytes: all of a short file, and evenly spaced pieces of a long one."""
        first = _REWRITTEN_BYTES if not self.is_wav and length > 8 * _REWRITTEN_BYTES else 0
        if length - first <= _WHOLE_BYTES:
            data = self._read(first, length - first)
        else:
            starts = (first + (length - first - _PIECE) * n // (_PIECES - 1) for n in range(_PIECES))
            data = b"".join(self._read(start, _PIECE) for start in starts)
        return xxhash.xxh3_128_hexdigest(data)

    def continues(self, recording: Recording) -> bool:
        return recording.mark_bytes <= self.size and self.mark(recording.mark_bytes) == recording.mark

    def _read(self, offset: int, size: int) -> bytes | memoryview:
        return self.read_file(self.start + offset, size)


def packet_hash(path: Path, progressed: Callable[[], None] | None) -> str:
    """Of a compressed file's audio, which editing its tags leaves alone. A tag at its end may join its last packet."""
    digest, last = xxhash.xxh3_128(), None
    with open_audio(path) as audio:
        for number, packet in enumerate(audio.packets() if isinstance(audio, Compressed) else ()):
            digest.update(last or packet)
            last = packet
            if progressed and not number % 10_000:
                progressed()
    return digest.hexdigest()


@contextmanager
def open_audio_bytes(path: Path) -> Iterator[AudioBytes]:
    with path.open("rb") as file:
        layout = riff.read_layout(file)
        extent = (layout.data_start, layout.data_bytes) if layout else (0, os.fstat(file.fileno()).st_size)
        yield AudioBytes(lambda offset, size: os.pread(file.fileno(), size, offset), *extent, layout is not None)


def audio_bytes_of(audio: Audio, path: Path) -> AbstractContextManager[AudioBytes]:
    """A plain WAV's file is open already."""
    if isinstance(audio, Wav):
        return nullcontext(AudioBytes(audio.read, audio.layout.data_start, audio.layout.data_bytes, True))
    return open_audio_bytes(path)


class NotYetError(Exception):
    """The file may be one that is still being analysed under another name."""


class SeenFile(NamedTuple):
    """A file as it is now."""

    recording: Recording
    """As it would be stored if it were new."""
    audio_bytes: AudioBytes | None = None
    """None if it can't be read."""
    serial: str | None = None
    """Its recorder, if its metadata names one."""
    is_unfinished: bool = False


class Match(NamedTuple):
    old: Recording
    extent: Extent
    """The file's audio beside the recording's."""
    is_copy: bool = False
    """If not, the recording goes on from this file."""
    old_file_remains: bool = False


def signature(stat: os.stat_result) -> Signature:
    return stat.st_size, stat.st_mtime_ns % 2**63, stat.st_ctime_ns % 2**63


def is_spare(path: bytes, root: bytes = b"") -> bool:
    """Whether it is a link, or its name or a folder under `root` says that it is a copy."""
    return bool(_SPARE.search(path.removeprefix(root))) or os.path.islink(path)  # noqa: PTH114 (the path is bytes)


class Identities:
    """Matches files to recordings. A recording is claimed from its match until its last state is stored."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._claimed: dict[str, Recording] = {}
        self._claimed_hashes = Counter[str]()

    def claim(self, file: SeenFile) -> Match | Recording:
        """The recording that the file holds, else the file as a new one. A copy claims nothing."""
        found = file.recording
        as_new = found._replace(key=short_hash(found.key, found.head))  # the same wherever the watched folder is
        with self._lock:
            is_like_one = self._claimed_hashes[found.head] or self._claimed_hashes[found.audio_hash]
            if not (is_like_one or as_new.key in self._claimed or recordings.may_be_stored(self._db, as_new)):
                return self._hold(as_new)
            stored = recordings.relatives(self._db, found)
            being_read = [
                own for own in self._claimed.values() if own.head == found.head or own.audio_hash == found.audio_hash
            ]
            alike = (old for old in stored if old.audio_hash == found.audio_hash)
            is_silent = not found.mark_bytes or any(recordings.is_silent(self._db, old) for old in islice(alike, 1))
            matches = [match for old in (*stored, *being_read) if (match := _match(old, file, is_silent))]
            # A file that couldn't be read before, or gave no window yet, is known only by its path.
            unread = [old for old in stored if old.path == found.path and not old.next_window and old.outcome != "lost"]
            matches = sorted(matches, key=lambda own: (_EXTENTS.index(own.extent), own.is_copy, own.old in unread))
            if not (match := next(iter([*matches, *(Match(old, "longer") for old in unread)]), None)):
                return self._with_free_key(as_new)
            if match.old.key in self._claimed:
                raise NotYetError
            if not match.is_copy:
                self._hold(found._replace(key=match.old.key))
            return match

    def release(self, key: str) -> None:
        with self._lock:
            if old := self._claimed.pop(key, None):
                for own in (old.head, old.audio_hash):
                    self._claimed_hashes[own] -= 1
                    if not self._claimed_hashes[own]:
                        del self._claimed_hashes[own]

    def _with_free_key(self, found: Recording) -> Recording:
        key = found.key
        while key in self._claimed or recordings.with_key(self._db, key):
            key = short_hash(key)
        return self._hold(found._replace(key=key))

    def _hold(self, recording: Recording) -> Recording:
        self._claimed[recording.key] = recording
        self._claimed_hashes.update((recording.head, recording.audio_hash))
        return recording


def _match(old: Recording, file: SeenFile, is_silent: bool) -> Match | None:
    found = file.recording
    if has_another_time(old, found) and old.time_source == found.time_source in timestamps.METADATA:
        return None
    if old.path == found.path:
        extent = compare(old, file)
        return Match(old, extent, is_copy=extent == "shorter") if extent else None
    is_other = has_another_time(old, found) or _has_another_recorder(old, file)
    is_renamed = old.mtime_ns == found.mtime_ns or (old.inode == found.inode and old.clock_start == found.clock_start)
    if (is_other and not is_renamed) or ((is_silent or not old.mark_bytes) and not _is_same_silence(old, found)):
        return None
    if not (extent := compare(old, file)):
        return None
    remains = _file_remains(old, found)
    if is_other and (remains or _has_another_serial(old, file)):
        return None
    if extent != "equal":  # two recordings may begin alike, so there must be a sign that one is part of the other
        is_namesake = Path(old.file or "").name == Path(found.file or "").name
        is_partial = file.is_unfinished if extent == "shorter" else old.outcome == "reading" or bool(old.reason)
        if not (is_namesake or is_partial or (old.inode == found.inode and extent == "longer")):
            return None
    is_followed = remains and old.inode == found.inode and old.outcome == "reading"  # a link to a growing file
    is_better = (remains and _rank(found, old) > _rank(old, found)) or (extent == "longer" and not is_followed)
    return Match(old, extent, extent == "shorter" or (remains and not is_better), remains)


def compare(old: Recording, file: SeenFile) -> Extent | None:
    """Whether the file holds the recording's audio, more, or only a first part, as while it is being copied."""
    found, audio_bytes = file.recording, file.audio_bytes
    if audio_bytes is None or not old.mark:
        return None
    if not audio_bytes.is_wav and (
        old.audio_hash in (found.audio_hash, found.mark) or _is_retagged_in_format_1(old, found)
    ):
        return "equal"
    if old.rate == found.rate and audio_bytes.continues(old):
        if found.duration_s < old.duration_s and found.mark_bytes == old.mark_bytes:
            return "shorter"
        return "equal" if (old.mark_bytes, old.duration_s) == (found.mark_bytes, found.duration_s) else "longer"
    if found.mark_bytes >= old.mark_bytes:
        return None
    if old.path != found.path and (original := _mark_of(old, found.mark_bytes)):
        return "shorter" if original == found.mark else None
    # The original is being overwritten, or has gone. Only its first audio is left to tell by.
    begins_alike = old.head == found.head or (found.mark_bytes < HEAD_BYTES and old.path == found.path)
    is_namesake = Path(old.file or "").name == Path(found.file or "").name
    return "shorter" if begins_alike and is_namesake and (file.is_unfinished or not audio_bytes.is_wav) else None


def _is_retagged_in_format_1(old: Recording, found: Recording) -> bool:
    """That store format hashed a compressed file with its tags, so only its path, time and length can tell."""
    is_alike = (old.path, old.clock_start, old.duration_s) == (found.path, found.clock_start, found.duration_s)
    return (
        old.audio_hash == old.mark
        and old.time_source != "mtime"
        and old.outcome == "done"
        and not old.reason
        and is_alike
    )


def has_another_time(old: Recording, found: Recording) -> bool:
    """By what both say themselves. Two that give no offset are compared as written, whatever zone was set for each."""
    if "mtime" in (old.time_source, found.time_source):
        return False
    as_written = old.as_written == found.as_written
    return old.clock_start != found.clock_start and not (
        as_written and (old.zone is not None or found.zone is not None)
    )


def _has_another_serial(old: Recording, file: SeenFile) -> bool:
    return bool(file.serial) and old.time_source in timestamps.METADATA and old.recorder != file.recording.recorder


def _has_another_recorder(old: Recording, file: SeenFile) -> bool:
    if file.serial:
        return _has_another_serial(old, file)
    prefixes = {
        timestamps.prefix_of(Path(own.file or "").stem).casefold().removeprefix("copy of").strip()
        for own in (old, file.recording)
    }
    return len(prefixes - {""}) > 1


def _is_same_silence(old: Recording, found: Recording) -> bool:
    """Silence identifies nothing: every dead recorder writes the same. So the file itself must be the same one."""
    before, now = Path(old.file or ""), Path(found.file or "")
    if (old.inode, old.ctime_ns) == (found.inode, found.ctime_ns):
        return True
    if before.parent == now.parent:  # renamed, perhaps on being closed
        return old.inode == found.inode and (old.mtime_ns == found.mtime_ns or old.outcome == "reading")
    is_same_recorder = old.recorder == found.recorder or old.recorder in now.parent.parts[-3:]
    return before.name == now.name and old.clock_start == found.clock_start and is_same_recorder


def _rank(recording: Recording, other: Recording) -> tuple[bool, bool]:
    """Of two files with the same audio, the original is the one that tells its time, else the one that is no spare."""
    path, other_path = recording.path or b"", other.path or b""
    shared = os.path.commonpath([path, other_path]) if path and other_path else b""
    return recording.time_source != "mtime", not is_spare(path, shared)


def _mark_of(old: Recording, length: int) -> str | None:
    """Of the first bytes of the recording's own file, if that is still there."""
    try:
        with open_audio_bytes(Path(os.fsdecode(old.path or b""))) as audio_bytes:
            return audio_bytes.mark(length) if audio_bytes.continues(old) else None
    except (OSError, AudioError):
        return None


def _file_remains(old: Recording, found: Recording) -> bool:
    """Whether the recording is still at its own path, which is not the same file as `found` by another route."""
    if old.path is None:
        return False
    path, here = Path(os.fsdecode(old.path)), Path(os.fsdecode(found.path or b""))
    try:
        if path.name == here.name and path.parent.samefile(here.parent):
            return False
        return signature(path.stat()) == old.signature or _mark_of(old, old.mark_bytes) is not None
    except OSError:
        return False
