"""Fingerprints of a file's audio."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import xxhash

from bioprof_daemon.records import Recording
from bioprof_model.audio import riff
from bioprof_model.audio.compressed import Compressed
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.wav import Wav

HEAD_BYTES = _PIECE = 4096
_PIECES = 64
_WHOLE_BYTES = 1 << 20
_REWRITTEN_BYTES = 8192
"""Encoders go back to fill in this much of a compressed file's start when they close it."""


@dataclass(frozen=True)
class AudioBytes:
    """The part of an open file that holds its audio, which stays the same while headers are filled in."""

    descriptor: int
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
            if kept := len(self._read(start, end - start).rstrip(b"\0")):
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

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, self.start + offset)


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
        yield _audio_bytes(file, riff.read_layout(file))


def audio_bytes_of(audio: Audio, path: Path) -> AbstractContextManager[AudioBytes]:
    """A plain WAV's file is open already."""
    return nullcontext(_audio_bytes(audio.file, audio.layout)) if isinstance(audio, Wav) else open_audio_bytes(path)


def _audio_bytes(file: BinaryIO, layout: riff.Layout | None) -> AudioBytes:
    extent = (layout.data_start, layout.data_bytes) if layout else (0, os.fstat(file.fileno()).st_size)
    return AudioBytes(file.fileno(), *extent, layout is not None)
