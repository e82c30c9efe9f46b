"""Plain WAV, read directly so that damaged and growing files work."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from bioprof_model.arrays import Samples
from bioprof_model.audio import WINDOW_S, riff, triggered
from bioprof_model.audio.recording import BLOCK_SAMPLES, Audio
from bioprof_model.errors import AudioError


class Wav(Audio):
    def __init__(self, file: BinaryIO, layout: riff.Layout) -> None:
        self.file, self.layout = file, layout
        self.rate, self.channels, self.chunks, self.flaw = layout.rate, layout.channels, layout.chunks, layout.flaw
        self.frame_bytes = layout.sample_bytes * layout.channels
        frames = layout.data_bytes // self.frame_bytes
        is_triggered = triggered.possible(layout, os.fsdecode(file.name))
        self._spans = triggered.spans(file, layout) if is_triggered else [(layout.data_start, frames)]
        self.duration_s = sum(frames for _, frames in self._spans) / max(self.rate, 1)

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
                data = os.pread(self.file.fileno(), count * self.frame_bytes, offset + at * self.frame_bytes)
                if len(data) < count * self.frame_bytes:
                    raise AudioError("the file shrank while it was being read")
                yield self._samples(data).reshape(count, self.channels)
            start = max(0, start - frames)

    def _samples(self, data: bytes) -> Samples:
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
