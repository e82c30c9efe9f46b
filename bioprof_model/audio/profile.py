"""A few numbers that say how loud a window is, and how far anything in it stands out from its steady floor."""

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, spectra
from bioprof_model.audio.salience import salience
from bioprof_model.support.arrays import Bools, Floats, Tensor, namespace, on_device_of, pick, sort

VERSION = 2
LEVEL, CONTRAST, PROMINENCE, FLUTTER, PITCH, BREADTH, SUSTAIN, SPREAD = range(SIZE := 8)
"""A profile's columns. All but `PITCH` are in dB.

LEVEL       relative to full scale
CONTRAST    the highest peak of 0.1 s, over its own band's floor
PROMINENCE  the strongest peak, over all bands' floors together
FLUTTER     how much the loudest bands vary
PITCH       where those lie, from 0 to 30
BREADTH     the mean contrast of the eight highest bands
SUSTAIN     the highest rise that lasts a tenth of the time
SPREAD      how much the average band varies
"""

_FRAME, _HOP, _BANDS = 1024, 800, 32
_SMOOTH = 4  # frames: 0.1 s
_TAPER = (np.hanning(_FRAME) * (4 / np.sqrt(3) / _FRAME)).astype(np.float32)  # a spectrum sums to the mean square
_CORNERS = np.expm1(np.linspace(0, np.log1p(15_500 / 1200), _BANDS + 1)) * 1200
_FILTERS = spectra.triangles(np.arange(_FRAME // 2) * SAMPLE_RATE / _FRAME, np.array([-_CORNERS[1], *_CORNERS]))
_PLACES = np.linspace(0, 30, _BANDS, dtype=np.float32)
_RUMBLE_BANDS = 3  # below about 300 Hz, where wind and handling are loudest
_FRAMES_A_SECOND = SAMPLE_RATE // _HOP
FLAT_DBFS = -90
"""Under this there is no signal at all."""
_SILENT_DBFS, _HUM_FLUTTER_DB, _HUM_PITCH = -65, 1, 6
_QUIET = 10 ** (-35 / 10)
_MIN_SAMPLES = _FRAME + 5 * _HOP


def is_steady(profiles: Floats, slack_db: float = 0) -> Bools:
    """Whether nothing stands out: noise alone has a contrast of about 5 dB. A sharper peak counts only if it is also
    strong, because a nearly empty band shows up the faintest tick."""
    contrast, prominence = profiles[:, CONTRAST] - slack_db, profiles[:, PROMINENCE] - slack_db
    return (contrast < 12) | ((contrast < 20) & (prominence < -1))


def is_silence_or_hum(profiles: Floats) -> Bools:
    hum = (profiles[:, FLUTTER] < _HUM_FLUTTER_DB) & (profiles[:, PITCH] < _HUM_PITCH)
    return is_steady(profiles) & (hum | (profiles[:, LEVEL] < _SILENT_DBFS))


def is_loud(profiles: Floats) -> Bools:
    """Whether a peak is stronger than all the rest together, as a bark or a knock is, however broad in pitch."""
    return (profiles[:, CONTRAST] >= 12) & (profiles[:, PROMINENCE] > 3)


def measure(audio: Tensor) -> tuple[Tensor, Tensor]:
    """[windows, samples] at 32 kHz -> profiles [windows, SIZE] and their `salience`. Don't fill a short window."""
    xp = namespace(audio)
    if audio.shape[1] < _MIN_SAMPLES:
        audio = xp.concatenate([audio, xp.flip(audio, (1,))] * (1 + _MIN_SAMPLES // audio.shape[1] // 2), axis=1)

    def db(power: Tensor) -> Tensor:
        return 10 * xp.log10(power + 1e-14)

    framed = spectra.frames(audio, _FRAME, _HOP) * on_device_of(_TAPER, audio)
    power = spectra.power(framed, _FRAME, _FRAME // 2)
    bands = (power @ on_device_of(_FILTERS, audio)).swapaxes(1, 2)
    average = bands.mean(2)
    total = average.sum(1)
    # Quiet that is cut short by digital silence, as in a padded or triggered file, would stand out from it.
    silent = (bands[:, 2:].sum(1) < 1e-11).sum(1)
    sounding = bands.shape[2] - silent
    is_cut_quiet = (silent > 0) & (sounding >= _FRAMES_A_SECOND) & (total * bands.shape[2] < _QUIET * sounding)
    # Below this lie quantisation noise and the taper's leakage, whose ripples are not sounds.
    bands = bands + (1e-11 + 1e-6 * total[:, None, None])
    count = bands.shape[2] - _SMOOTH + 1
    ordered = sort(sum(bands[:, :, shift : shift + count] for shift in range(_SMOOTH)) / _SMOOTH)
    skipped = (silent * is_cut_quiet)[:, None, None]
    low, median, high, peak = (pick(ordered, skipped + (count - 1 - skipped) * q // 10) for q in (1, 4, 9, 10))
    above = slice(_RUMBLE_BANDS, None)
    rise, swing = sort(db(peak / median)[:, above]), db(high / low)
    share = average**2 / (average**2).sum(1)[:, None].clip(min=1e-36)
    values = [
        db(total),
        rise[:, -1],
        db(xp.amax((peak - median)[:, above], axis=1) / median[:, above].sum(1)),
        (swing * share).sum(1),
        (on_device_of(_PLACES, audio) * share).sum(1),
        rise[:, -8:].mean(1),
        xp.amax(db(high / median)[:, above], axis=1),
        swing[:, above].mean(1),
    ]
    return xp.stack(values, 1), salience(power, 1e-12 + 1e-7 * total, skipped)
