"""Plain WAV, read directly so that damaged and growing files work.

An AudioMoth's triggered recording stores each silence as one block that gives its length. Those are expanded here.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import numpy as np

from bioprof_model.audio import WINDOW_S, riff
from bioprof_model.audio.recording import BLOCK_SAMPLES, Audio
from bioprof_model.errors import AudioError
from bioprof_model.support.arrays import Samples

_HELD_BYTES = 1 << 20
_BLOCK_BYTES = 512
_BLOCK_SAMPLES = 256
_COUNT_BITS = 32
_SCAN_BYTES = 1 << 22
_ALWAYS_SCANNED_BYTES = 1 << 27


class Wav(Audio):
    def __init__(self, file: BinaryIO, layout: riff.Layout) -> None:
        self.file, self.layout = file, layout
        self.rate, self.channels, self.chunks, self.flaw = layout.rate, layout.channels, layout.chunks, layout.flaw
        self.frame_bytes = layout.sample_bytes * layout.channels
        frames = layout.data_bytes // self.frame_bytes
        is_triggered = _may_be_triggered(layout, os.fsdecode(file.name))
        self._spans = _triggered_spans(file, layout) if is_triggered else [(layout.data_start, frames)]
        self.duration_s = sum(frames for _, frames in self._spans) / max(self.rate, 1)

    def read(self, offset: int, size: int) -> bytes | memoryview:
        """From the file. A short one's audio is read only once, for its fingerprints and its samples."""
        if self.layout.data_bytes > _HELD_BYTES:
            return os.pread(self.file.fileno(), size, offset)
        return self._data[offset - self.layout.data_start :][:size]

    @cached_property
    def _data(self) -> memoryview:
        return memoryview(os.pread(self.file.fileno(), self.layout.data_bytes, self.layout.data_start))

    def seconds_within(self, data_bytes: int) -> float:
        """How much of the recording the first `data_bytes` of its audio hold."""
        end, total = self.layout.data_start + data_bytes, 0
        for offset, frames in self._spans:
            if offset is not None and offset + frames * self.frame_bytes > end:
                return (total + max(0, end - offset) // self.frame_bytes) / self.rate
            total += frames
        return self.duration_s

    def blocks(self, start: int = 0) -> Iterator[Samples]:
        """Blocks end where windows do, if they can, which saves copying them together."""
        step, window = 2 * BLOCK_SAMPLES // self.channels, WINDOW_S * self.rate
        step = step // window * window or step
        for offset, frames in self._spans:
            for boundary in range(start // step * step, frames if start < frames else 0, step):
                at = max(start, boundary)
                count = min(boundary + step, frames) - at
                if offset is None:
                    yield np.zeros((count, 1), np.int16)
                    continue
                data = self.read(offset + at * self.frame_bytes, count * self.frame_bytes)
                if len(data) < count * self.frame_bytes:
                    raise AudioError("the file shrank while it was being read")
                yield self._samples(data).reshape(count, self.channels)
            start = max(0, start - frames)

    def _samples(self, data: bytes | memoryview) -> Samples:
        width = self.layout.sample_bytes
        if self.layout.encoding == riff.FLOAT:
            return self._finite(np.frombuffer(data, f"<f{width}")).astype(np.float32, copy=False)
        if width == 1:
            return np.frombuffer(data, np.uint8) / np.float32(128) - 1
        if width == 3:  # Read each sample as the top of an int32, and shift out the neighbour's byte below it.
            whole = np.ndarray((len(data) // 3,), "<i4", b"\0" + data, strides=(3,)) >> 8
        else:
            whole = np.frombuffer(data, f"<i{width}")
        if self.frame_bytes == width == 2:
            return whole
        return np.multiply(whole, 2.0 ** (1 - 8 * width), dtype=np.float32)


def _may_be_triggered(layout: riff.Layout, name: str) -> bool:
    """Looking costs a pass over the file, so a large one needs a sign in its name or its comment."""
    comment = layout.chunks.get(b"ICMT", b"")
    signs = rb"threshold|trigger" if layout.data_bytes > _ALWAYS_SCANNED_BYTES else rb"threshold|trigger|AudioMoth"
    is_pcm16_mono = (layout.encoding, layout.sample_bytes, layout.channels) == (riff.PCM, 2, 1)
    return is_pcm16_mono and bool(re.search(signs, comment) or re.search(r"\dT\.wav$", name, re.IGNORECASE))


def _triggered_spans(file: BinaryIO, layout: riff.Layout) -> list[tuple[int | None, int]]:
    """The recording's true course, as (file offset, frames); the offset of a removed silence is None."""
    end = layout.data_start + layout.data_bytes
    found: list[tuple[int | None, int]] = []
    position = layout.data_start
    for at in range(position, end, _SCAN_BYTES):
        data = os.pread(file.fileno(), min(_SCAN_BYTES + _BLOCK_BYTES, end - at), at)
        samples = np.frombuffer(data, "<i2", len(data) // 2)
        # The firmware aligns blocks to the file's start; tools that rewrite the header keep them aligned to the audio.
        starts = sorted({-at % _BLOCK_BYTES // 2, 0})
        for first, count in sorted(marker for start in starts for marker in _markers(samples, start)):
            offset = at + 2 * first
            if position <= offset < at + _SCAN_BYTES:
                found += [(position, (offset - position) // 2), (None, count * _BLOCK_SAMPLES)]
                position = offset + _BLOCK_BYTES
    return [*found, (position, (end - position) // 2)]


def _markers(samples: np.ndarray, start: int) -> list[tuple[int, int]]:
    """(first sample, blocks stood for) of each marker among the blocks that begin at `start`."""
    whole = max(0, len(samples) - start) // _BLOCK_SAMPLES
    blocks = samples[start : start + whole * _BLOCK_SAMPLES].reshape(whole, _BLOCK_SAMPLES)
    likely = np.flatnonzero((np.abs(blocks[:, 0]) == 1) & (blocks[:, -1] == 0))
    return [
        (start + int(index) * _BLOCK_SAMPLES, sum(1 << int(bit) for bit in np.flatnonzero(blocks[index] == 1)))
        for index in likely
        if (np.abs(blocks[index, :_COUNT_BITS]) == 1).all() and not blocks[index, _COUNT_BITS:].any()
    ]
