"""The layout of a WAV or RF64 file, read from what is there and not only from what its header claims."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from bioprof_model.errors import AudioError

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
_KEPT = {b"fmt ", b"ds64", b"guan", b"wamd", b"bext", b"ICMT", b"IART"}
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_][A-Za-z0-9_ ]{3}")
_MAX_CHUNKS = 256
_MAX_METADATA_BYTES = 1 << 20
_UNKNOWN_SIZE = 0x7FFF0000  # arecord, SoX and FFmpeg claim about 2 or 4 GiB until they close the file


@dataclass(frozen=True)
class Layout:
    encoding: int
    channels: int
    rate: int
    sample_bytes: int
    data_start: int
    data_bytes: int
    """What the file really holds."""
    chunks: dict[bytes, bytes]
    """Metadata by chunk name; the entries of a LIST INFO chunk stand under their own names."""
    flaw: str
    """Why the file looks unfinished, or nothing."""
    trailer_due: bool
    """The header promises chunks after the audio that haven't arrived: a copy in progress."""


def read_layout(file: BinaryIO) -> Layout | None:
    """None unless the file starts as a WAV."""
    file.seek(0)
    head, first = file.read(12), 0
    if head[:3] == b"ID3" and len(head) == 12:  # a tag editor's block, whose size has 7 bits to a byte
        first = 10 + 10 * (head[5] >> 4 & 1) + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        file.seek(first)
        head = file.read(12)
    if head[:4] not in (b"RIFF", b"RF64", b"BW64") or head[8:] != b"WAVE":
        return None
    size = os.fstat(file.fileno()).st_size
    riff_end = first + 8 + int.from_bytes(head[4:8], "little")
    chunks: dict[bytes, bytes] = {}
    for name, start, claimed in _chunks(file, first + 12, size):
        if name == b"data":
            break
        _keep(file, name, start, claimed, chunks)
    else:
        raise AudioError("the WAV header ends before any audio", "empty")
    if len(chunks.get(b"fmt ", b"")) < 16:
        raise AudioError("the WAV header has no format chunk")
    encoding, channels, rate, _, frame_bytes = struct.unpack_from("<HHIIH", chunks[b"fmt "])
    if encoding == EXTENSIBLE:
        encoding = int.from_bytes(chunks[b"fmt "][24:26], "little")
    if len(chunks.get(b"ds64", b"")) >= 16:
        riff_bytes, claimed = struct.unpack_from("<QQ", chunks[b"ds64"])
        riff_end = first + 8 + riff_bytes

    held, flaw = size - start, ""
    trailer = [] if claimed > held else list(_chunks(file, start + claimed, size, padded=claimed % 2 == 1))
    if claimed > held:
        flaw = "truncated: the header promises more audio than the file holds"
    elif trailer and trailer[0][1] + trailer[0][2] <= max(size, riff_end):
        held = claimed
        for chunk in trailer:
            _keep(file, *chunk, chunks)
    elif held - claimed > (1024 if claimed else 0) and riff_end < size and not _is_tag(file, start + claimed):
        flaw = "salvaged: audio lies behind an interrupted header"
    elif held - claimed > 1024 and riff_end == size and _is_audio(file, start + claimed, size):
        flaw, held = "salvaged: there is more audio than the header says", _before_trailer(file, start, size, chunks)
    else:
        held = claimed
    trailer_due = 0 < claimed < _UNKNOWN_SIZE and riff_end > max(size, start + claimed + 8)
    if trailer_due and not flaw:
        flaw = "truncated: the metadata after the audio is cut off"
    return Layout(encoding, channels, rate, frame_bytes // max(channels, 1), start, held, chunks, flaw, trailer_due)


def _chunks(file: BinaryIO, at: int, end: int, padded: bool = False) -> Iterator[tuple[bytes, int, int]]:
    """Yield (name, start, claimed size). The byte after an odd-sized chunk is optional: AudioMoth omits it."""
    for _ in range(_MAX_CHUNKS):
        if at + 8 > end:
            return
        file.seek(at)
        header = file.read(9)
        if padded and not _CHUNK_NAME.fullmatch(header[:4]):
            at, header = at + 1, header[1:]
        if at + 8 > end or not _CHUNK_NAME.fullmatch(header[:4]):
            return
        claimed = int.from_bytes(header[4:8], "little")
        yield header[:4], at + 8, claimed
        at, padded = at + 8 + claimed, claimed % 2 == 1


def _keep(file: BinaryIO, name: bytes, start: int, size: int, chunks: dict[bytes, bytes]) -> None:
    if size > _MAX_METADATA_BYTES:
        return
    file.seek(start)
    if name != b"LIST":
        if name in _KEPT:
            chunks[name] = file.read(size)
    elif file.read(4) == b"INFO":
        for entry in _chunks(file, start + 4, start + size):
            if entry[0] != b"LIST":
                _keep(file, *entry, chunks)


def _is_audio(file: BinaryIO, start: int, end: int) -> bool:
    """As against a tag, or NULs that pad the file."""
    pieces = (os.pread(file.fileno(), 1024, at) for at in (start, (start + end) // 2, end - 1024))
    return not _is_tag(file, start) and any(piece.strip(b"\0") for piece in pieces)


def _before_trailer(file: BinaryIO, start: int, end: int, chunks: dict[bytes, bytes]) -> int:
    """The size of audio whose header can't be trusted. Metadata that ends the file is kept in `chunks`."""
    file.seek(tail := max(start, end - 65536))
    for found in re.finditer(rb"guan|wamd|bext|LIST|id3 ", file.read()):
        trailer = list(_chunks(file, tail + found.start(), end))
        if trailer and 0 <= end - trailer[-1][1] - trailer[-1][2] <= 1:
            for chunk in trailer:
                _keep(file, *chunk, chunks)
            return tail + found.start() - start
    return end - start


def _is_tag(file: BinaryIO, at: int) -> bool:
    """Tag editors append ID3 blocks without counting them in the header."""
    file.seek(at)
    return file.read(3) in (b"ID3", b"TAG")
