"""Whatever FFmpeg decodes, from a file or a stream."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from bioprof_model.audio import WINDOW_S
from bioprof_model.audio.recording import BLOCK_SAMPLES, Audio
from bioprof_model.errors import AudioError
from bioprof_model.support.arrays import Floats

_MAX_LOST_S = 60
_TAGS = {
    b"ICMT": "comment",
    b"IART": "artist",
    b"strt": "recordingstart",
    b"suid": "sensoruid",
    b"sloc": "sensorlocation",
    b"ctim": "creation_time",
}
"""WAV has no chunks for the last four, so their names are our own."""


def open_container(address: Any, options: dict[str, str]) -> Any:
    """Open a file or stream. A tag that isn't UTF-8 keeps its bytes, which PyAV does unasked from version 19."""
    import av

    lenient: dict[str, Any] = {"metadata_errors": "surrogateescape"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(address, options=options, **lenient)


class Compressed(Audio):
    def __init__(self, container: Any, block_s: float = WINDOW_S) -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise AudioError("the file has no audio track that can be decoded")
        self._container, self._stream = container, container.streams.audio[0]
        codec = self._stream.codec_context
        codec.thread_count, self._layout = 1, codec.layout
        self.rate, self.channels, self.flaw = codec.sample_rate, self._layout.nb_channels, ""
        self._block_frames = min(round(block_s * self.rate), 2 * BLOCK_SAMPLES // max(self.channels, 1))
        self.duration_s = float((self._stream.duration or 0) * self._stream.time_base)
        tags = {name.lower(): text for name, text in (container.metadata | self._stream.metadata).items()}
        self.chunks = {chunk: tags.get(tag, "").encode(errors="surrogateescape") for chunk, tag in _TAGS.items()}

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

    def packets(self) -> Iterator[Any]:
        """The audio as it is stored, without the file's tags. It can't be decoded afterwards."""
        import av

        with suppress(av.FFmpegError):
            yield from (packet for packet in self._container.demux(self._stream) if packet.size)

    def _decode(self) -> Iterator[Floats]:
        converter, shape, exact = self._converter(), None, self._container.format.name == "flac"
        position = 0
        for frame in self._frames():
            # FLAC numbers its samples, so audio after a damaged stretch can keep its true time. Numbers that go back
            # are those of a recorder that was paused, or of files that were joined.
            lost = max(0, frame.pts - position) if exact and position and frame.pts is not None else 0
            if lost:
                self.flaw = "damaged: a stretch that can't be decoded was read as silence"
            position = (frame.pts if frame.pts is not None else position) + frame.samples
            if shape != (shape := (frame.sample_rate, frame.layout.name, frame.format.name)) or lost:
                yield from converter.finish()
                converter = self._converter()
                if 0 < lost <= _MAX_LOST_S * self.rate:
                    yield np.zeros((lost, self.channels), np.float32)
            frame.pts = None
            yield from converter.add(frame)
        yield from converter.finish()

    def _converter(self) -> "_Converter":
        return _Converter(self._layout, self.rate, self._block_frames)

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


class _Converter:
    """Like frames to blocks of floats. Converting each frame by itself would take half as long again as decoding."""

    def __init__(self, layout: Any, rate: int, block_frames: int) -> None:
        import av

        self._waiting, self._resampler = av.AudioFifo(), av.AudioResampler("flt", layout, rate)
        self._block_frames = block_frames

    def add(self, frame: Any) -> list[Floats]:
        self._waiting.write(frame)
        return self._convert(self._waiting.read_many(self._block_frames))

    def finish(self) -> list[Floats]:
        return self._convert([*self._waiting.read_many(self._block_frames, partial=True), None])

    def _convert(self, frames: list[Any]) -> list[Floats]:
        blocks: list[Any] = [block for frame in frames for block in self._resampler.resample(frame)]
        return [block.to_ndarray().reshape(block.samples, -1) for block in blocks]
