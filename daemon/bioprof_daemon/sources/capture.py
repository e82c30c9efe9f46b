"""One connection to a microphone or stream, in a process of its own.

PortAudio lists devices only once a process, and either library may hang or crash with its device.
"""

import os
import queue
import re
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from bioprof_daemon.process import tls
from bioprof_model.audio.windows import parse_channel
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import Floats
from bioprof_model.support.child import Child, ChildEndedError, ChildFaultError, Send

if TYPE_CHECKING:  # the child has no need to load the settings' libraries
    from bioprof_daemon.config.settings import Microphone, Stream

_BLOCK_S = 0.1
_QUEUED_S = 30
_TLS_PORTS = {"https": 443, "rtsps": 322}
_VIRTUAL_CHANNELS = 32
"""Sound servers and ALSA's plug-ins offer at least this many channels, whatever is behind them."""

_CONNECT_S = 20


class Block(NamedTuple):
    end: float
    """On the monotonic clock."""
    rate: int
    samples: Floats
    after_loss: bool = False


def silence_limit_s(source: "Microphone | Stream") -> float:
    """How long a source may send nothing before it counts as gone."""
    return 10 if hasattr(source, "url") else 3


def capture(source: "Microphone | Stream", stopping: threading.Event) -> Generator[Block, None, None]:
    """Yield audio until told to stop. Raises BioprofError, with the reason, when the source goes."""
    request = source.model_dump(exclude={"at"})
    request |= {"url": source.url.get_secret_value()} if hasattr(source, "url") else {}
    deadline = time.monotonic() + _CONNECT_S
    with _in_a_child(_send_blocks) as child:
        for block in child.call(request, poll_s=0.25):
            if stopping.is_set():
                return
            if block:
                yield block
                deadline = time.monotonic() + silence_limit_s(source)
            elif time.monotonic() > deadline:
                raise BioprofError("no audio is arriving; check the cable, device or network")


def microphone_names() -> list[str]:
    with _in_a_child(_send_names) as child:
        if (names := next(child.call(poll_s=60))) is None:
            raise BioprofError("PortAudio doesn't answer; check the sound server")
        return names


@contextmanager
def _in_a_child(function: Callable[..., None]) -> Iterator[Child]:
    child = Child(function)
    try:
        yield child
    except (ChildEndedError, ChildFaultError):  # a library's error may quote a password
        raise BioprofError("the capture process ended") from None
    except OSError as error:
        raise BioprofError(str(error)) from None
    finally:
        child.end()


def _send_blocks(send: Send, source: dict[str, Any]) -> None:
    """This and all that follows runs in the child."""
    if "url" in source:
        blocks = _stream(source["url"], source["ca_file"], source["verify"])
    else:
        blocks = _microphone(source["device"], source["channel"])
    for block in blocks:
        send(block._replace(samples=np.nan_to_num(block.samples)))


def _send_names(send: Send) -> None:
    send([device["name"] for device in input_devices()])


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


def _microphone(name: str, channel: str) -> Iterator[Block]:
    sounddevice, device, wanted = portaudio(), _find(name), parse_channel(channel)
    rate, offered = round(device["default_samplerate"]), device["max_input_channels"]
    channels = offered if offered < _VIRTUAL_CHANNELS else max(2, wanted if isinstance(wanted, int) else 0)
    blocks: queue.SimpleQueue[Block] = queue.SimpleQueue()
    lost = False

    def heard(samples: Floats, _frames: int, _time: Any, status: Any) -> None:
        nonlocal lost
        if blocks.qsize() < _QUEUED_S / _BLOCK_S:
            blocks.put(Block(time.monotonic(), rate, samples.copy(), lost or status.input_overflow))
        lost = blocks.qsize() >= _QUEUED_S / _BLOCK_S

    try:
        with sounddevice.InputStream(
            rate, round(_BLOCK_S * rate), device["index"], channels, "float32", "high", callback=heard
        ):
            while True:
                yield blocks.get()
    except sounddevice.PortAudioError as error:
        raise BioprofError(f"{device['name']} can't be opened ({error}); is another program using it?") from error


def _stream(url: str, ca_file: Path | None, verify: bool) -> Iterator[Block]:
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
                yield Block(time.monotonic(), audio.rate, block)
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
