"""One connection to a microphone or stream, in a process of its own.

PortAudio lists devices only once a process, and either library may hang or crash with its device.
"""

import json
import os
import queue
import re
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from bioprof_daemon.config.settings import Microphone, Stream
from bioprof_daemon.process import tls
from bioprof_model.audio.windows import parse_channel
from bioprof_model.errors import BioprofError, exit_status
from bioprof_model.support.arrays import Floats

HEADER = struct.Struct("<dIII?")
"""The monotonic time at the block's end, its rate, frames and channels, and whether audio was lost before it."""
_BLOCK_S = 0.1
_QUEUED_S = 30
_TLS_PORTS = {"https": 443, "rtsps": 322}
_VIRTUAL_CHANNELS = 32
"""Sound servers and ALSA's plug-ins offer at least this many channels, whatever is behind them."""

_Block = tuple[float, int, Floats, bool]


def portaudio() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise BioprofError("microphones need PortAudio; install it with `apt install libportaudio2`") from error
    except Exception as error:  # its own PortAudioError, which can't be named when the import fails
        raise BioprofError(
            f"PortAudio can't start ({error}), as when it looks for a sound server and none is running; "
            "start PulseAudio or PipeWire for this user, or install a PortAudio that uses ALSA alone"
        ) from error
    return sounddevice


def input_devices() -> list[dict[str, Any]]:
    return [device for device in portaudio().query_devices() if device["max_input_channels"]]


def stable_name(name: str) -> str:
    """Without ALSA's card numbers, which change between boots."""
    return re.sub(r"\s*\(hw:\d+,\d+\)", "", name)


def _find(name: str) -> dict[str, Any]:
    devices = input_devices()
    if not name:
        matches = [device for device in devices if device["index"] == portaudio().default.device[0]]
    else:
        part = stable_name(name).lower()
        matches = [device for device in devices if name.split() == device["name"].split()]
        matches = matches or [device for device in devices if part and part in device["name"].lower()]
    if len(matches) != 1:
        if not matches and any(not os.access(path, os.R_OK | os.W_OK) for path in Path("/dev/snd").glob("pcm*c")):
            raise BioprofError("this user may not use the sound cards; add it to the group `audio`")
        names = ", ".join(device["name"] for device in matches or devices) or "none"
        raise BioprofError(f"{len(matches) or 'no'} input devices match '{name or 'default'}'; choose from: {names}")
    return matches[0]


def _microphone(name: str, channel: str) -> Iterator[_Block]:
    sounddevice, device, wanted = portaudio(), _find(name), parse_channel(channel)
    rate, offered = round(device["default_samplerate"]), device["max_input_channels"]
    channels = offered if offered < _VIRTUAL_CHANNELS else max(2, wanted if isinstance(wanted, int) else 0)
    blocks: queue.SimpleQueue[_Block] = queue.SimpleQueue()
    lost = False

    def heard(samples: Floats, _frames: int, _time: Any, status: Any) -> None:
        nonlocal lost
        if blocks.qsize() < _QUEUED_S / _BLOCK_S:
            blocks.put((time.monotonic(), rate, samples.copy(), lost or status.input_overflow))
        lost = blocks.qsize() >= _QUEUED_S / _BLOCK_S

    try:
        with sounddevice.InputStream(
            rate, round(_BLOCK_S * rate), device["index"], channels, "float32", "high", callback=heard
        ):
            while True:
                yield blocks.get()
    except sounddevice.PortAudioError as error:
        raise BioprofError(f"{device['name']} can't be opened ({error}); is another program using it?") from error


def _stream(url: str, ca_file: Path | None, verify: bool) -> Iterator[_Block]:
    import av

    from bioprof_model.audio.compressed import Compressed, open_container

    options = {
        "rtsp_transport": "tcp",
        "allowed_media_types": "audio",
        "protocol_whitelist": "rtsp,rtsps,rtp,http,https,tcp,tls,crypto",
        "analyzeduration": "500000",
        "probesize": "32768",
        "tls_verify": str(int(verify)),
    }
    if verify:  # also for plain HTTP, which may be redirected
        tls.context(ca_file)
        os.write(trusted := os.memfd_create("authorities"), tls.authorities(ca_file))
        options["ca_file"] = f"/proc/self/fd/{trusted}"
    if verify and urlsplit(url).scheme == "rtsps":  # before version 8, FFmpeg's RTSP doesn't pass those two on
        _check_certificate(url, ca_file)
    try:
        with open_container(url, options) as container:
            audio = Compressed(container, _BLOCK_S)
            for block in audio.blocks():
                yield time.monotonic(), audio.rate, block, False
    except av.FFmpegError as error:  # its own text would quote the URL
        if verify and urlsplit(url).scheme == "https":
            _check_certificate(url, ca_file)
        raise BioprofError(f"the stream can't be opened ({error.strerror}); check its address and password") from None
    raise BioprofError("the stream ended")


def _check_certificate(url: str, ca_file: Path | None) -> None:
    parts = urlsplit(url)
    try:
        with socket.create_connection((parts.hostname, parts.port or _TLS_PORTS[parts.scheme]), 10) as plain:
            tls.check_certificate(plain, parts.hostname, ca_file)
    except OSError as error:
        raise BioprofError(f"the stream can't be opened ({error.strerror or error}); check its address") from None


def _main() -> None:
    request = json.loads(sys.stdin.readline())
    if request.get("list"):
        print(json.dumps([device["name"] for device in input_devices()]), flush=True)
        return
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()  # don't outlive the daemon
    if "url" in request:
        blocks = _stream(request["url"], request["ca_file"] and Path(request["ca_file"]), request["verify"])
    else:
        blocks = _microphone(request["device"], request["channel"])
    for end, rate, samples, lost in blocks:
        sys.stdout.buffer.write(HEADER.pack(end, rate, *samples.shape, lost) + np.nan_to_num(samples).tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    os._exit(exit_status("capture", _main))  # closing a device that has gone can hang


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
