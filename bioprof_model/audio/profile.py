"""A few numbers that say how loud a window is, and how far anything in it stands out from its steady floor."""

import numpy as np

from bioprof_model.arrays import Bools, Floats, Tensor, beside, namespace, sort
from bioprof_model.audio import SAMPLE_RATE, spectra

LEVEL, CONTRAST, FLUTTER, PITCH, BREADTH, SUSTAIN, SPREAD = range(SIZE := 7)
"""A profile's columns: the level in dBFS; the highest peak over its band's floor; how much the loudest bands vary;
where those lie, from 0 to 30; the mean of the eight highest peaks; the highest rise that lasts a tenth of the time;
and how much the average band varies. All but `PITCH` are in dB."""

STEADY_DB = 11.0
"""A window is steady if no peak of 0.1 s rises this far above its band's floor. Noise alone reaches about 5."""

_FRAME, _HOP, _BANDS = 1024, 800, 32
_SMOOTH = 4  # frames: 0.1 s
_TAPER = (np.hanning(_FRAME) * (4 / np.sqrt(3) / _FRAME)).astype(np.float32)  # a spectrum sums to the mean square
_CORNERS = np.expm1(np.linspace(0, np.log1p(15_500 / 1200), _BANDS + 1)) * 1200
_FILTERS = spectra.triangles(np.arange(_FRAME // 2) * SAMPLE_RATE / _FRAME, np.array([-_CORNERS[1], *_CORNERS]))
_PLACES = np.linspace(0, 30, _BANDS, dtype=np.float32)
_RUMBLE_BANDS = 3  # below about 300 Hz, where wind and handling are loudest
_MIN_SAMPLES = _FRAME + _SMOOTH * _HOP


def is_steady(profiles: Floats) -> Bools:
    return profiles[:, CONTRAST] < STEADY_DB


def profile(audio: Tensor) -> Tensor:
    """[windows, samples] at 32 kHz -> [windows, SIZE]. Give it a partial window as it is, unfilled."""
    xp = namespace(audio)
    if audio.shape[1] < _MIN_SAMPLES:
        audio = xp.concatenate([audio, xp.flip(audio, (1,))] * (1 + _MIN_SAMPLES // audio.shape[1] // 2), axis=1)

    def db(power: Tensor) -> Tensor:
        return 10 * xp.log10(power + 1e-14)

    framed = spectra.frames(audio, _FRAME, _HOP) * beside(_TAPER, audio)
    bands = (spectra.power(framed, _FRAME, _FRAME // 2) @ beside(_FILTERS, audio)).swapaxes(1, 2)
    average = bands.mean(2)
    total = average.sum(1)
    # Below this lie quantisation noise and the taper's leakage, whose ripples are not sounds.
    bands = bands + (1e-11 + 1e-6 * total[:, None, None])
    count = bands.shape[2] - _SMOOTH + 1
    ordered = sort(sum(bands[:, :, shift : shift + count] for shift in range(_SMOOTH)) / _SMOOTH)
    low, median, high, peak = (ordered[:, :, round(q * (count - 1))] for q in (0.1, 0.4, 0.9, 1))
    above = slice(_RUMBLE_BANDS, None)
    rise, swing = sort(db(peak / median)[:, above]), db(high / low)
    share = average**2 / (average**2).sum(1)[:, None].clip(min=1e-36)
    values = [
        db(total),
        rise[:, -1],
        (swing * share).sum(1),
        (beside(_PLACES, audio) * share).sum(1),
        rise[:, -8:].mean(1),
        xp.amax(db(high / median)[:, above], axis=1),
        swing[:, above].mean(1),
    ]
    return xp.stack(values, 1)
