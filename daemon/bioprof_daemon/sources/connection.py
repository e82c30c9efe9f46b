"""The daemon's end of a capture process."""

import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from bioprof_daemon.settings import Microphone, Stream
from bioprof_daemon.sources.capture import HEADER
from bioprof_model.arrays import Floats
from bioprof_model.errors import BioprofError

_COMMAND = (sys.executable, "-P", "-m", "bioprof_daemon.sources.capture")
_CONNECT_S = 20


class Block(NamedTuple):
    end: float
    """On the monotonic clock."""
    rate: int
    samples: Floats
    after_loss: bool = False


def silence_limit_s(source: Microphone | Stream) -> float:
    """How long a source may send nothing before it counts as gone."""
    return 10 if isinstance(source, Stream) else 3


def capture(source: Microphone | Stream, stopping: threading.Event) -> Generator[Block, None, None]:
    """Yield audio until told to stop. Raises BioprofError, with the reason, when the source goes."""
    request = source.model_dump(mode="json", exclude={"at"})
    request |= {"url": source.url.get_secret_value()} if isinstance(source, Stream) else {}
    pipe, quiet = subprocess.PIPE, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    # In a session of its own, Ctrl-C reaches only the daemon, which then ends it in good order.
    with subprocess.Popen(
        _COMMAND, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=quiet, start_new_session=True
    ) as child:
        assert child.stdin and child.stdout and child.stderr
        try:
            child.stdin.write(json.dumps(request).encode() + b"\n")
            data, said, deadline = b"", b"", time.monotonic() + _CONNECT_S
            while not stopping.is_set():
                ready = select.select([child.stdout, child.stderr], [], [], 0.25)[0]
                if child.stderr in ready:
                    said = (said + child.stderr.read(4096))[-4096:]
                if child.stdout not in ready:
                    if time.monotonic() > deadline:
                        raise BioprofError("no audio is arriving; check the cable, device or network")
                    continue
                if not (more := child.stdout.read(1 << 16)):
                    raise BioprofError(_reason(said + child.stderr.read()))
                data += more
                while len(data) >= HEADER.size:
                    end, rate, frames, channels, after_loss = HEADER.unpack_from(data)
                    if len(data) < (size := HEADER.size + 4 * frames * channels):
                        break
                    samples = np.frombuffer(data[HEADER.size : size], np.float32).reshape(frames, channels)
                    yield Block(end, rate, samples, after_loss)
                    data, deadline = data[size:], time.monotonic() + silence_limit_s(source)
        except BrokenPipeError:
            raise BioprofError(_reason(b"")) from None
        finally:
            child.kill()


def microphone_names() -> list[str]:
    result = subprocess.run(_COMMAND, input=b'{"list": true}\n', capture_output=True, timeout=60, check=False)
    if result.returncode:
        raise BioprofError(_reason(result.stderr))
    return json.loads(result.stdout)


def _reason(said: bytes) -> str:
    """Only the process's own line: a library's may quote a password."""
    lines = [line for line in said.decode(errors="replace").splitlines() if line.startswith("capture: ")]
    return lines[-1].removeprefix("capture: ") if lines else "the capture process ended"
