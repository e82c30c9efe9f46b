"""An event's window as a picture and as sound: from its saved clip, or else cut from its recording."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from io import BytesIO
from itertools import takewhile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from bioprof_daemon.analysis.speech import SpeechDetector, names_speech
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.records import Recording
from bioprof_daemon.sources.identity import open_audio_bytes, signature
from bioprof_daemon.store import clips, events, recordings
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, WINDOW_SAMPLES, spectra
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.windows import cut_by_time, resume_frame
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.support.arrays import Floats

_FRAME, _HOP, _TOP_HZ, _RANGE_DB = 512, 384, 12_000, 48
_STOPS = np.array([(16, 22, 32), (36, 62, 94), (32, 133, 128), (156, 204, 101), (255, 247, 196)])
_PALETTE = np.stack([np.interp(np.linspace(0, 4, 256), range(5), colour) for colour in _STOPS.T], 1).astype(np.uint8)
_MAX_GAIN, _WINDOWS_HELD, _SAVING_S = 100, 64, 3
_SPEECH = "Withheld: it may hold speech. Set save_speech to hear such clips."
_GONE = "No clip was saved, and its recording is no longer where it was analysed."


class UnheardError(BioprofError):
    """Says why an event can't be heard."""


class Excerpts:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._cut = lru_cache(_WINDOWS_HELD)(self._checked_window)

    def of(self, event: int) -> Floats:
        together, recording = events.in_window(self._db, event), recordings.of_event(self._db, event)
        if not recording or not (row := next((own for own in together if own["seq"] == event), None)):
            raise UnheardError("This sound has been decided again since; reload the page.")
        with suppress(soundfile.SoundFileError):
            if row["clip"]:
                return read_clip(clip_path(self._db, row["clip"]))
        is_speech = any(own["speech"] for own in together) or names_speech(own["name"] for own in together)
        if is_speech and not self._settings.save_speech:
            raise UnheardError(_SPEECH)
        if recording.outcome == "live":
            raise UnheardError("This was live audio, of which only a sample is kept.")
        paths = [*filter(None, [recording.path]), *recordings.copies_of(self._db, recording.key)]
        if not (
            path := next((own for own in map(Path, map(os.fsdecode, paths)) if _still_holds(own, recording)), None)
        ):
            raise UnheardError(_GONE)
        if (audio := self._cut(path, recording.mark, recording.hop_s, row["window"], row["channel"])) is None:
            raise UnheardError(_SPEECH)
        return audio

    def save(self, numbers: Sequence[int]) -> None:
        """Give these events clips, if they have none, so that a label's audio outlasts its recording.

        Finding a window deep in a compressed file is slow. Those that there is no time for keep only their embeddings.
        """
        if not clips.has_room(self._db, self._settings):
            return
        deadline = time.monotonic() + _SAVING_S
        for event in takewhile(lambda _: time.monotonic() < deadline, numbers):
            # One at a time, because a clip that was just saved also serves the other events of its window.
            for row in (own for own in events.numbered(self._db, [event]) if not own["clip"]):
                end_s = min(row["window"] * row["hop_s"] + WINDOW_S, row["analysed_s"])
                with suppress(UnheardError):
                    if clip := clips.write(self._db, self.of(event), row["key"], row["channel"], end_s):
                        clips.add_later(self._db, clip)

    def _checked_window(self, path: Path, _version: str, hop_s: float, index: int, channel: int) -> Floats | None:
        """None if it holds speech."""
        try:
            with open_audio(path) as audio:
                blocks = audio.blocks(resume_frame(index, audio.rate, hop_s))
                heard = next(cut_by_time(blocks, audio.rate, hop_s, channel or "mix", index))[0].at_32_khz()
        except (AudioError, OSError, StopIteration) as error:
            raise UnheardError(f"Its recording can't be read ({error}).") from error
        return heard if self._settings.save_speech or not self._has_speech(heard) else None

    @cached_property
    def _has_speech(self) -> SpeechDetector:
        return SpeechDetector()


def _still_holds(path: Path, recording: Recording) -> bool:
    """Whether the file there is the one that was analysed."""
    try:
        if signature(path.stat()) == recording.signature:
            return True
        with open_audio_bytes(path) as audio_bytes:
            return audio_bytes.continues(recording)
    except (OSError, AudioError):
        return False


def read_clip(path: Path) -> Floats:
    return soundfile.read(os.fsencode(path), dtype="float32")[0]


def spectrogram(audio: Floats) -> bytes:
    """8 s wide and 12 kHz high, as a PNG, with most of the steady floor taken out."""
    framed = spectra.frames(np.pad(audio, (0, max(0, WINDOW_SAMPLES - len(audio)))), _FRAME, _HOP)
    db = 10 * np.log10(spectra.power(framed * np.hanning(_FRAME), _FRAME, _TOP_HZ * _FRAME // SAMPLE_RATE) + 1e-10)
    floor = np.median(db[: max(1, len(audio) // _HOP)], axis=0)
    db -= 0.7 * floor + 0.3 * np.median(floor)
    shades = np.clip(db / np.clip(db.max(), 25, _RANGE_DB), 0, 1)
    image, encoded = Image.fromarray((255 * shades.T[::-1]).astype(np.uint8)), BytesIO()
    image.putpalette(_PALETTE.tobytes())
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def playable(audio: Floats) -> BytesIO:
    """As WAV, turned up so that a faint call can be heard."""
    encoded = BytesIO()
    soundfile.write(
        encoded, audio * 0.7 / max(np.abs(audio).max(), 0.7 / _MAX_GAIN), SAMPLE_RATE, "PCM_16", format="WAV"
    )
    encoded.seek(0)
    return encoded
