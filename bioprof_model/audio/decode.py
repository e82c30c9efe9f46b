"""Opening a recording with the decoder that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bioprof_model.audio import PROPRIETARY_SUFFIXES, riff
from bioprof_model.audio.compressed import Compressed, open_container
from bioprof_model.audio.recording import Audio, check_limits
from bioprof_model.audio.wav import Wav
from bioprof_model.errors import AudioError

# Naming the containers keeps FFmpeg from opening a playlist in disguise, which could point anywhere.
_FFMPEG_OPTIONS = {"format_whitelist": "wav,flac,mp3,ogg,mov,aac,aiff", "protocol_whitelist": "file"}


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
        container = open_container(str(path.absolute()), _FFMPEG_OPTIONS)
    except av.FFmpegError as error:
        raise AudioError(f"not wav, flac, mp3, ogg or m4a audio ({error.strerror})") from error
    with container:
        compressed = Compressed(container)
        if not compressed.rate:
            raise AudioError("no audio could be decoded from the file")
        check_limits(compressed.rate, compressed.channels, compressed.duration_s)
        yield compressed
