"""A saved clip as a picture, and as sound that any browser plays."""

from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from bioprof_model.audio import SAMPLE_RATE, WINDOW_SAMPLES, spectra

_FRAME, _HOP, _TOP_HZ, _RANGE_DB = 512, 512, 12_000, 48
_STOPS = np.array([(16, 22, 32), (36, 62, 94), (32, 133, 128), (156, 204, 101), (255, 247, 196)])
_PALETTE = np.stack([np.interp(np.linspace(0, 4, 256), range(5), colour) for colour in _STOPS.T], 1).astype(np.uint8)
_MAX_GAIN = 100


def spectrogram(path: Path) -> bytes:
    """8 s wide and 12 kHz high, as a PNG, with most of the steady floor taken out."""
    audio = soundfile.read(path, dtype="float32")[0]
    framed = spectra.frames(np.pad(audio, (0, WINDOW_SAMPLES - len(audio))), _FRAME, _HOP)
    db = 10 * np.log10(spectra.power(framed * np.hanning(_FRAME), _FRAME, _TOP_HZ * _FRAME // SAMPLE_RATE) + 1e-10)
    floor = np.median(db[: max(1, len(audio) // _HOP)], axis=0)
    db -= 0.7 * floor + 0.3 * np.median(floor)
    shades = np.clip(db / np.clip(db.max(), 25, _RANGE_DB), 0, 1)
    image, encoded = Image.fromarray((255 * shades.T[::-1]).astype(np.uint8)), BytesIO()
    image.putpalette(_PALETTE.tobytes())
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def playable(path: Path) -> BytesIO:
    """As WAV, turned up so that a faint call can be heard."""
    audio, encoded = soundfile.read(path, dtype="float32")[0], BytesIO()
    soundfile.write(
        encoded, audio * 0.7 / max(np.abs(audio).max(), 0.7 / _MAX_GAIN), SAMPLE_RATE, "PCM_16", format="WAV"
    )
    encoded.seek(0)
    return encoded
