"""Streaming decode. Plain WAV is read directly, so that damaged and growing files work; FFmpeg reads the rest."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import (
    MAX_CHANNELS,
    MAX_DURATION_S,
    MAX_RATE,
    MIN_RATE,
    PROPRIETARY_SUFFIXES,
    WINDOW_S,
    riff,
    triggered,
)
from bioprof_model.errors import AudioError

BLOCK_SAMPLES = 1 << 20
_MAX_LOST_S = 60
# Naming the containers keeps FFmpeg from opening a playlist in disguise, which could point anywhere.
_FFMPEG_OPTIONS = {"format_whitelist": "wav,flac,mp3,ogg,mov,aac", "protocol_whitelist": "file"}


class Audio(ABC):
    """An open recording."""

    rate: int
    channels: int
    duration_s: float
    """Exact for WAV; the container's claim otherwise, and 0 if it makes none."""
    chunks: dict[bytes, bytes]
    """Metadata, under WAV's chunk names."""
    flaw: str
    """Why the file looks unfinished, or nothing. A compressed file shows this only once it has been read."""
    repaired = False
    """Whether samples that were not numbers have been read as silence."""

    while_skipping: Callable[[], None] | None = None
    """Called again and again on the way to `start`, which takes minutes deep in a long compressed file."""

    @abstractmethod
    def blocks(self, start: int = 0) -> Iterator[Floats]:
        """Yield [frames, channels] float32 in [-1, 1], from frame `start` on."""

    def _finite(self, block: Floats) -> Floats:
        if not (block.min() > -1e6 and block.max() < 1e6):
            self.repaired = True
            return np.where(np.abs(block) < 1e6, block, np.float32(0))
        return block


class Wav(Audio):
    def __init__(self, file: BinaryIO, layout: riff.Layout) -> None:
        self._file, self.layout = file, layout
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

    def blocks(self, start: int = 0) -> Iterator[Floats]:
        """Blocks end where windows do, if they can, which saves copying them together."""
        step, window = 2 * BLOCK_SAMPLES // self.channels, WINDOW_S * self.rate
        step = step // window * window or step
        for offset, frames in self._spans:
            for boundary in range(start // step * step, frames if start < frames else 0, step):
                at = max(start, boundary)
                count = min(boundary + step, frames) - at
                if offset is None:
                    yield np.zeros((count, 1), np.float32)
                    continue
                data = os.pread(self._file.fileno(), count * self.frame_bytes, offset + at * self.frame_bytes)
                if len(data) < count * self.frame_bytes:
                    raise AudioError("the file shrank while it was being read")
                yield self._samples(data).reshape(count, self.channels)
            start = max(0, start - frames)

    def _samples(self, data: bytes) -> Floats:
        width = self.layout.sample_bytes
        if self.layout.encoding == riff.FLOAT:
            return self._finite(np.frombuffer(data, f"<f{width}")).astype(np.float32, copy=False)
        if width == 1:
            return np.frombuffer(data, np.uint8) / np.float32(128) - 1
        if width == 3:  # Read each sample as the top of an int32, and shift out the neighbour's byte below it.
            whole = np.ndarray((len(data) // 3,), "<i4", b"\0" + data, strides=(3,)) >> 8
        else:
            whole = np.frombuffer(data, f"<i{width}")
        return np.multiply(whole, 2.0 ** (1 - 8 * width), dtype=np.float32)


class Compressed(Audio):
    def __init__(self, container: Any, block_s: float = WINDOW_S) -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise AudioError("the file has no audio track that can be decoded")
        self._container, self._stream = container, container.streams.audio[0]
        self._stream.codec_context.thread_count = 1
        self.rate, self.channels, self.flaw = self._stream.rate, self._stream.channels, ""
        self._block_frames = min(round(block_s * self.rate), 2 * BLOCK_SAMPLES // max(self.channels, 1))
        self.duration_s = float((self._stream.duration or 0) * self._stream.time_base)
        tags = {name.lower(): text for name, text in (container.metadata | self._stream.metadata).items()}
        self.chunks = {b"ICMT": tags.get("comment", "").encode(), b"IART": tags.get("artist", "").encode()}

    def blocks(self, start: int = 0) -> Iterator[Floats]:
        done = 0
        for block in self._decode():
            if done + len(block) > start:
                yield self._finite(block[max(0, start - done) :])
            elif self.while_skipping:
                self.while_skipping()
            done += len(block)
        # An MP3's length may be a guess from its first frames.
        if done / self.rate < self.duration_s - 0.5 and self._container.format.name != "mp3":
            self.flaw = "truncated: the header promises more audio than the file holds"

    def _decode(self) -> Iterator[Floats]:
        import av

        def converter() -> Any:
            return av.AudioResampler("flt", self._stream.layout, self.rate, self._block_frames)

        def arrays(frame: Any) -> Iterator[Floats]:
            return (block.to_ndarray().reshape(-1, self.channels) for block in convert.resample(frame))

        convert, shape, exact = converter(), None, self._container.format.name == "flac"
        position = 0
        for frame in self._frames():
            # FLAC numbers its samples, so audio after a damaged stretch can keep its true time.
            lost = frame.pts - position if exact and position and frame.pts is not None else 0
            if lost:
                self.flaw = "damaged: a stretch that can't be decoded was read as silence"
            if -_MAX_LOST_S * self.rate < lost < 0:
                continue
            position = (frame.pts if frame.pts is not None else position) + frame.samples
            if shape != (shape := (frame.sample_rate, frame.layout.name)) or lost:
                yield from arrays(None)
                convert = converter()
                if 0 < lost <= _MAX_LOST_S * self.rate:
                    yield np.zeros((lost, self.channels), np.float32)
            frame.pts = None
            yield from arrays(frame)
        yield from arrays(None)

    def _frames(self) -> Iterator[Any]:
        import av

        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    self.flaw = "damaged: part of the audio can't be decoded"
        except av.FFmpegError as error:
            self.flaw = f"damaged: decoding stopped early ({error.strerror})"


@contextmanager
def open_audio(path: Path) -> Iterator[Audio]:
    """Open a recording, or raise AudioError with the reason."""
    if path.suffix.lower() in PROPRIETARY_SUFFIXES:
        raise AudioError(f"{path.suffix} is a proprietary format; convert it to WAV with Kaleidoscope", "unsupported")
    with path.open("rb") as file:
        head = file.read(4096)
        if not head:
            raise AudioError("the file is empty", "empty")
        if not head.strip(b"\0") and len(head) > 12:
            raise AudioError("the file starts with NUL bytes, not audio; check the recorder and card", "nul_filled")
        layout = riff.read_layout(file)
        if layout and layout.sample_bytes in {riff.PCM: (1, 2, 3, 4), riff.FLOAT: (4, 8)}.get(layout.encoding, ()):
            check_limits(layout.rate, layout.channels)
            audio = Wav(file, layout)
            check_limits(audio.rate, audio.channels, audio.duration_s)
            yield audio
            return
    import av

    try:
        container = av.open(str(path.absolute()), options=_FFMPEG_OPTIONS, metadata_errors="replace")
    except av.FFmpegError as error:
        raise AudioError(f"not wav, flac, mp3, ogg or m4a audio ({error.strerror})") from error
    with container:
        compressed = Compressed(container)
        if not compressed.rate:
            raise AudioError("no audio could be decoded from the file")
        check_limits(compressed.rate, compressed.channels, compressed.duration_s)
        yield compressed


def check_limits(rate: int, channels: int, duration_s: float = 0) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"a sample rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz; resample it", "limit")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"{channels} channels is outside 1 to {MAX_CHANNELS}; split the channels", "limit")
    if duration_s > MAX_DURATION_S:
        raise AudioError(f"the recording is longer than {MAX_DURATION_S // 86400} days; split it", "limit")
