"""Decoding compressed files side by side, in other processes.

Threads won't do: FFmpeg's bindings give up the interpreter lock some thousand times a window, and eight threads that
contend for it decode less than one does.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from errno import EIO
from pathlib import Path

import numpy as np

from bioprof_model.audio.compressed import Compressed
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.windows import Channel, Window, cut
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.support.arrays import Samples
from bioprof_model.support.child import IDLE_S, Child, ChildEndedError, ChildFaultError, Send
from bioprof_model.support.machine import cores
from bioprof_model.support.overlap import read_ahead

_MIN_CORES = 4
_AHEAD = 8


def decoder_count() -> int:
    """How many compressed files to read at once. 0 on a small machine, where one thread keeps the encoder busy."""
    return min(24, cores() * 3 // 4) if cores() >= _MIN_CORES else 0


class Decoders:
    """Processes are started as they are needed, and end with this one."""

    def __init__(self) -> None:
        self._idle: list[tuple[float, Child]] = []
        self._lock, self._wanted = threading.Lock(), decoder_count() > 0

    def blocks(self, path: Path, audio: Audio, start: int = 0) -> Iterator[Samples]:
        """As `audio.blocks(start)`, where `audio` is `path` opened."""
        is_remote = self._wanted and isinstance(audio, Compressed)
        return self._remote(path, audio, start) if is_remote else audio.blocks(start)

    def _remote(self, path: Path, audio: Audio, start: int) -> Iterator[Samples]:
        messages = (child := self._take()).call(path.absolute(), start)
        try:
            for message in messages:
                if isinstance(message, tuple):
                    audio.flaw, audio.repaired = message
                elif message is not None:
                    yield message
                elif audio.while_skipping:
                    audio.while_skipping()
        except ChildEndedError as error:
            raise OSError(EIO, "its decoder was killed, or crashed", str(path)) from error
        except ChildFaultError as error:
            raise AudioError.unexpected(error) from error
        finally:
            messages.close()
            with self._lock:
                self._idle.append((time.monotonic(), child))

    def _take(self) -> Child:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0][0] > IDLE_S / 2:
                self._idle.pop(0)[1].end()
            while self._idle:
                if (child := self._idle.pop()[1]).is_alive:
                    return child
                child.end()
        return Child(_decode)


def _decode(send: Send, path: Path, start: int) -> None:
    """In the child: sends None while it skips to `start`, then the blocks, and then the file's flaws."""
    with open_audio(path) as audio:
        audio.while_skipping = lambda: send(None)
        for block in audio.blocks(start):
            send(np.ascontiguousarray(block))
    send((audio.flaw, audio.repaired))


def windows_of_files(
    paths: Iterable[Path], hop_s: float, channel: Channel
) -> Iterator[tuple[Path, Window | AudioError | OSError]]:
    """In order. A file that can't be read to its end gives its error last."""
    decoders = Decoders()

    def read(path: Path) -> Iterator[tuple[Path, Window | AudioError | OSError]]:
        try:
            with open_audio(path) as audio:
                for window in cut(decoders.blocks(path, audio), audio.rate, hop_s=hop_s, channel=channel):
                    yield path, window
        except AudioError as error:
            yield path, AudioError(f"{path}: {error}", error.kind)
        except OSError as error:
            yield path, error
        except UsageError:
            raise
        except Exception as error:
            yield path, AudioError(f"{path}: {AudioError.unexpected(error)}", "unexpected")

    return read_ahead(map(read, paths), max(1, decoder_count()), _AHEAD)
