"""Decoding compressed files side by side, in other processes.

Threads won't do: FFmpeg's bindings give up the interpreter lock some thousand times a window, and eight threads that
contend for it decode less than one does. A process takes a pickled (path, start), and answers with blocks and then
the outcome.
"""

import fcntl
import os
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from errno import EIO
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.audio.compressed import Compressed
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.windows import Channel, Window, cut
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.support.arrays import Samples
from bioprof_model.support.machine import cores
from bioprof_model.support.overlap import read_ahead

_MIN_CORES = 4
_IDLE_S = 300
"""A process ends itself after this long without work."""
_PIPE_BYTES = 1 << 20
_AHEAD = 8


def decoder_count() -> int:
    """How many compressed files to read at once. 0 on a small machine, where one thread keeps the encoder busy."""
    return min(24, cores() * 3 // 4) if cores() >= _MIN_CORES else 0


class Decoders:
    """Processes are started as they are needed, and end with this one."""

    def __init__(self) -> None:
        self._idle: list[tuple[float, subprocess.Popen[bytes]]] = []
        self._lock, self._wanted = threading.Lock(), decoder_count() > 0

    def blocks(self, path: Path, audio: Audio, start: int = 0) -> Iterator[Samples]:
        """As `audio.blocks(start)`, where `audio` is `path` opened."""
        is_remote = self._wanted and isinstance(audio, Compressed)
        return self._remote(path, audio, start) if is_remote else audio.blocks(start)

    def _remote(self, path: Path, audio: Audio, start: int) -> Iterator[Samples]:
        process = self._take()
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, (path.absolute(), start))
            while not isinstance(message := pickle.load(process.stdout), tuple | Exception):
                if message is not None:
                    yield message
                elif audio.while_skipping:
                    audio.while_skipping()
        except BaseException as error:
            _end(process)
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise OSError(EIO, "its decoder was killed, or crashed", str(path)) from error
            raise
        with self._lock:
            self._idle.append((time.monotonic(), process))
        if isinstance(message, Exception):
            raise message
        audio.flaw, audio.repaired = message

    def _take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0][0] > _IDLE_S / 2:
                _end(self._idle.pop(0)[1])
            while self._idle:
                if (process := self._idle.pop()[1]).poll() is None:
                    return process
                _end(process)
        command, pipe = (sys.executable, "-P", "-m", __name__), subprocess.PIPE
        quiet = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        # In a session of its own, Ctrl-C reaches only its parent.
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=quiet, start_new_session=True)


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _send(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _serve() -> None:
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    with suppress(OSError, AttributeError):  # only Linux has this, and within a quota
        fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    while select.select([requests], [], [], _IDLE_S)[0]:
        path, start = pickle.load(requests)
        try:
            with open_audio(path) as audio:
                audio.while_skipping = lambda: _send(answers, None)
                for block in audio.blocks(start):
                    _send(answers, np.ascontiguousarray(block))
            _send(answers, (audio.flaw, audio.repaired))
        except (AudioError, OSError) as error:
            _send(answers, error)
        except Exception as error:
            _send(answers, AudioError.unexpected(error))


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):  # the parent has gone
        _serve()
    os._exit(0)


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
