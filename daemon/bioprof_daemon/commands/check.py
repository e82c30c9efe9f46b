"""bioprof check: will the daemon work here, and if not, what is the cure?"""

import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import cache, partial
from itertools import cycle, islice

import numpy as np

from bioprof_daemon.analysis.model_choice import base_folder, current_model
from bioprof_daemon.config.settings import Folder, Microphone, Settings, Stream
from bioprof_daemon.monitoring.source_states import STATES
from bioprof_daemon.outputs.mqtt import broker_address
from bioprof_daemon.process import tls
from bioprof_daemon.process.terminal import harmless
from bioprof_daemon.review.server import listen
from bioprof_daemon.sources.capture import capture, microphone_names
from bioprof_daemon.sources.live import signal_state
from bioprof_daemon.store import status
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.opening import existing
from bioprof_model.audio import SAMPLE_RATE, synthetic
from bioprof_model.audio.windows import Window, cut
from bioprof_model.bundle import STARTER
from bioprof_model.errors import BioprofError
from bioprof_model.model import Model
from bioprof_model.runtimes.base import Runtime, probe
from bioprof_model.scorer import hear
from bioprof_model.support.machine import GPU_PROBLEMS, has_cuda, why_no_gpu

_LISTEN_S, _TIMING_S = 1, 2
_HEADROOM = 0.7


def run(load_settings: Callable[[], Settings]) -> int:
    try:
        settings = load_settings()
    except BioprofError as error:
        _say("FAIL", "settings", str(error))
        return error.exit_status
    _say("ok", "settings", f"{len(settings.sources)} sources")
    passed = [_check("state", partial(_state, settings))]
    passed.append(all(_check(name, step) for name, step in _model(settings)))
    passed += [_check(f"folder {folder.name}", partial(_folder, folder)) for folder in settings.watch]
    live: list[Microphone | Stream] = [*settings.mic, *settings.stream]
    held = _held_by_the_daemon(settings)
    passed += [_check(source.name, partial(_listen, source, held.get(source.name))) for source in live]
    passed += [_check(name, step) for name, step in _outputs(settings)]
    try:
        names = microphone_names()
    except BioprofError as error:
        _say("note", "microphones", str(error))
    else:
        _say("note", "microphones", f"{len(names)} found" + ("; choose with --mic NAME" if names else ""))
        if any(source.name in held for source in settings.mic):
            _say("note", "microphones", "those that the daemon holds may be missing here, or busy")
        for name in names:
            _check(f"  {name}", partial(_listen, Microphone(device=name)), words=("", ""))
    return int(not all(passed))


def _check(name: str, step: Callable[[], str], words: tuple[str, str] = ("ok", "FAIL")) -> bool:
    try:
        _say(words[0], name, step())
    except BioprofError as error:
        _say(words[1], name, str(error))
    except OSError as error:
        _say(words[1], name, f"{error}; check the path, and that this user may use it")
    else:
        return True
    return False


def _say(word: str, name: str, text: str) -> None:
    print(harmless(f"{word:<5}{name}: {text}"), flush=True)


def _state(settings: Settings) -> str:
    db = Database(settings.state_dir)
    running = db.in_use()
    tempfile.TemporaryFile(dir=settings.state_dir).close()
    if (free_mb := shutil.disk_usage(settings.state_dir).free / 1e6) < settings.min_free_mb:
        raise BioprofError(f"only {free_mb:.0f} MB are free at {settings.state_dir}, so no clips are saved; free some")
    if not running:
        listen(settings).close()
    return f"{settings.state_dir}, {free_mb / 1000:.1f} GB free" + "; a daemon is running on it" * running


def _model(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each step needs the one before it."""

    @cache
    def served() -> Model:
        with existing(settings.state_dir) if Database(settings.state_dir).path.exists() else nullcontext() as db:
            return current_model(settings, db)

    yield "bundle", lambda: _bundle(served(), settings)
    yield "encoder", lambda: served().encoder.spec
    if settings.names_species:
        yield "species", lambda: _species(served(), settings)
    yield "device", lambda: _device(served().open_runtime(settings.device, settings.precision), settings)


def _bundle(model: Model, settings: Settings) -> str:
    if not model.bundle:
        return f"none; {model.encoder.title} names species by itself"
    folder = base_folder(settings) or "taught"
    return f"{model.id} ({'the starter' if folder == STARTER else folder}): {', '.join(model.bundle.labels)}"


def _species(model: Model, settings: Settings) -> str:
    species = {label for place in (settings.at, *settings.places.values()) for label in model.species_at(place)}
    return f"{len(species)} expected over the year, named in {model.names and model.names.language}"


def _device(runtime: Runtime, settings: Settings) -> str:
    windows, size = cycle([Window(audio, SAMPLE_RATE) for audio in probe()]), runtime.batch_size
    runtime.hear(list(islice(windows, size)))
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < _TIMING_S:
        done += sum(map(len, hear(runtime, islice(windows, 2 * size))))
    rate = done / (time.perf_counter() - began)
    capacity, wanted = int(_HEADROOM * rate * settings.hop_s), len(settings.mic) + len(settings.stream)
    text = f"{runtime.device} {runtime.precision}, {rate:.1f} windows a second"
    text += f": keeps up with {capacity} live sources"
    if capacity < wanted:
        raise BioprofError(f"{text}, not {wanted}; use fewer, a longer hop, a smaller encoder or a GPU")
    if not has_cuda() and (reason := why_no_gpu()):
        text += f"; the GPU can't be used: {GPU_PROBLEMS[reason]}"
    return text


def _folder(folder: Folder) -> str:
    if not folder.path.is_dir():
        raise BioprofError(f"{folder.path} isn't there; create or mount it (the daemon waits for it)")
    if not os.access(folder.path, os.R_OK | os.X_OK):
        raise BioprofError(f"{folder.path} can't be read; give this user read permission")
    return str(folder.path)


def _held_by_the_daemon(settings: Settings) -> dict[str, str]:
    """The state of each source that a running daemon is receiving. A sound card can be opened only once."""
    with suppress(BioprofError, OSError), existing(settings.state_dir) as db:
        return {own["name"]: own["state"] for own in status.sources(db) if own["state"] in ("ok", "flat", "clipping")}
    return {}


def _listen(source: Microphone | Stream, daemons_state: str | None = None) -> str:
    if daemons_state == "ok":
        return "the running daemon is hearing it"
    if daemons_state:
        raise BioprofError(f"the running daemon has it, but {STATES[daemons_state]}")
    heard = []
    with closing(capture(source, threading.Event())) as blocks:
        for block in blocks:
            heard.append(block.samples)
            if sum(map(len, heard)) >= _LISTEN_S * block.rate:
                break
    audio = np.concatenate([window.audio for window in cut(heard, block.rate, channel=source.channel)])
    text = f"{block.rate} Hz, {20 * np.log10(synthetic.rms(audio - audio.mean())):.0f} dBFS"
    if (state := signal_state(audio)) != "ok":
        raise BioprofError(f"{text}; {STATES[state]}")
    return text


def _outputs(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    def broker(url: str) -> str:
        host, port = broker_address(url)
        try:
            with socket.create_connection((host, port), 5) as plain:
                if url.startswith("mqtts"):
                    tls.check_certificate(plain, host, settings.ca_file)
        except OSError as error:
            raise BioprofError(f"{host} doesn't answer ({error}); start the broker or correct `mqtt`") from error
        return f"{host} answers"

    def notifier(url: str, number: int) -> str:
        from bioprof_daemon.outputs.notify import recipients

        recipients(url, number)
        return "the address is well formed; nothing was sent"

    if settings.mqtt:
        yield "mqtt", partial(broker, settings.mqtt.get_secret_value())
    for number, url in enumerate(settings.notify, 1):
        yield f"notify {number}", partial(notifier, url.get_secret_value(), number)
