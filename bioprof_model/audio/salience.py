"""Whether anything is calling, half a second at a time.

A faint call is a patch of the spectrogram, narrow in pitch and brief, that is louder than the same pitch at other times
and than other pitches at the same time. Wind, rain and hum are not: they raise a whole row or a whole column.
"""

import numpy as np

from bioprof_model.audio import WINDOW_S
from bioprof_model.support.arrays import Tensor, namespace, on_device_of, pick, sort

STEP_S = 0.5
STEPS = round(WINDOW_S / STEP_S)
CALLING = 1.65
"""The salience above which something is calling. Noise alone gives about 1.05."""
SIGNAL = 0.75
"""Digital silence stays under this."""
TRACE = 1.25
"""Under this throughout, a window can't be told from noise."""

_BINS = slice(13, 256)  # 0.4 to 8 kHz
_WIDTH = _BINS.stop - _BINS.start
_PATCH_BINS, _PATCH_FRAMES, _FRAMES_A_STEP = 12, 6, 20  # a patch is 375 Hz by 0.15 s
_OFFSETS = np.arange(_WIDTH)[:, None] - np.arange(0, _WIDTH - _PATCH_BINS + 1, 3)
_PATCHES = (((_OFFSETS >= 0) & (_OFFSETS < _PATCH_BINS)) / _PATCH_BINS / _PATCH_FRAMES).astype(np.float32)


def salience(power: Tensor, least: Tensor, skipped: Tensor) -> Tensor:
    """[windows, frames, bins] of 31.25 Hz and 25 ms -> [windows, STEPS], with zeros past the end of a short window.

    Power under each window's `least` is not sound, and its quietest `skipped` frames are digital silence.
    """
    xp, power, frames = namespace(power), power[:, :, _BINS], power.shape[1]
    floors = pick(sort(power.swapaxes(1, 2)), skipped + (frames - 1 - skipped) // 2)
    # A codec or a low sample rate leaves some bins nearly empty, where the faintest tick would stand out.
    least = (least + 0.003 * sort(floors)[:, _WIDTH * 7 // 10])[:, None, None]
    rise = (power + least) / (floors[:, None] + least)
    rise = rise / sort(rise)[:, :, _WIDTH // 2, None].clip(min=1)
    bands, count = xp.log1p(rise) @ on_device_of(_PATCHES, power), frames - _PATCH_FRAMES + 1
    track = xp.amax(sum(bands[:, shift : shift + count] for shift in range(_PATCH_FRAMES)), axis=2)
    zeros = xp.broadcast_to(xp.zeros_like(track[:, :1]), (len(track), STEPS * _FRAMES_A_STEP))
    centred = xp.concatenate([zeros[:, : _PATCH_FRAMES // 2], track, zeros], axis=1)[:, : zeros.shape[1]]
    return xp.amax(centred.reshape(-1, STEPS, _FRAMES_A_STEP), axis=2)
