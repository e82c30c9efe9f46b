"""Opening a recording with the decoder that suits it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bioprof_model.audio import CONTAINERS, PROPRIETARY_SUFFIXES, riff
from bioprof_model.audio.compressed import Compressed, open_container
from bioprof_model.audio.recording import Audio, check_limits
from bioprof_model.audio.wav import Wav
from bioprof_model.errors import AudioError

# Naming the containers keeps FFmpeg from opening a playlist in disguise, which could point anywhere.
_FFMPEG_OPTIONS = {"format_whitelist": ",".join(CONTAINERS), "protocol_whitelist": "file"}


@contextmanager
def open_audio(path: Path) -> Iterator[Audio]:
    """Open a recording, or raise AudioError with the reason."""
    if path.suffix.lower() in PROPRIETARY_SUFFIXES:
        raise AudioError(f"{path.suffix} is a proprietary format; convert it to WAV with Kaleidoscope", "unsupported")
    with path.open("rb", io.DEFAULT_BUFFER_SIZE) as file:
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

    mended = _mended_flac(path, head)
    try:
        container = open_container(mended or str(path.absolute()), _FFMPEG_OPTIONS)
    except av.FFmpegError as error:
        raise AudioError(f"not audio of any kind that can be read ({error.strerror})") from error
    with mended or nullcontext(), container:
        compressed = Compressed(container)
        compressed.chunks |= layout.chunks if layout else {}
        if not compressed.rate:
            raise AudioError("no audio could be decoded from the file")
        check_limits(compressed.rate, compressed.channels, compressed.duration_s)
        yield compressed


def _mended_flac(path: Path, head: bytes) -> io.RawIOBase | None:
    """Some recorders leave the header's block sizes at 0, which FFmpeg refuses. It is shown the widest range."""
    if head[:4] != b"fLaC" or len(head) < 12 or int.from_bytes(head[10:12], "big") >= 16:
        return None
    return _WithHead(path, head[:8] + bytes.fromhex("0010ffff"))


class _WithHead(io.FileIO):
    """A file that reads as if it began with other bytes."""

    def __init__(self, path: Path, head: bytes) -> None:
        super().__init__(path)
        self._head = head

    def read(self, size: int | None = -1) -> bytes:
        other, data = self._head[self.tell() :], super().read(size)
        return other[: len(data)] + data[len(other) :]
