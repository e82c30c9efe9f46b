"""Bird-MAE's front end: a Kaldi filterbank, heard as two overlapping views of 5 s."""

from typing import TYPE_CHECKING

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, spectra
from bioprof_model.encoders.base import HubEncoder
from bioprof_model.encoders.birdmae_shape import IMAGE_FRAMES, MEL_BINS
from bioprof_model.support.arrays import Tensor, namespace, on_device_of

if TYPE_CHECKING:
    import torch

VIEW_FRAMES = 1 + (5 * SAMPLE_RATE - spectra.FRAME) // spectra.HOP
MEAN, DEVIATION = -7.2, 4.43
_FFT = 1024
_PREEMPHASIS = 0.97


def _mel(hz: Tensor) -> Tensor:
    return 1127 * np.log1p(hz / 700)


_TAPER = np.hanning(spectra.FRAME).astype(np.float32)
_FILTERS = spectra.triangles(
    _mel(np.arange(_FFT // 2) * SAMPLE_RATE / _FFT), np.linspace(_mel(20), _mel(SAMPLE_RATE / 2), MEL_BINS + 2)
)


def filterbank(audio: Tensor) -> Tensor:
    """[batch, samples] -> [batch, frames, 128] log energies, as torchaudio's `kaldi.fbank` gives them."""
    xp = namespace(audio)
    # Kaldi removes each frame's mean and then emphasises it. Emphasising the signal once is the same, except in
    # a frame's first sample, which the taper sets to zero.
    emphasised = spectra.frames(audio - _PREEMPHASIS * xp.roll(audio, 1, -1))
    framed = emphasised - (1 - _PREEMPHASIS) * spectra.frames(audio).mean(-1)[..., None]
    framed *= on_device_of(_TAPER, audio)
    energies = spectra.power(framed, _FFT, _FFT // 2) @ on_device_of(_FILTERS, audio)
    return xp.log(energies.clip(min=float(np.finfo(np.float32).eps)))


class BirdMAE(HubEncoder):
    kind, title = "birdmae", "Bird-MAE"
    hub_id, revision = "DBD-research-group/Bird-MAE-Base", "6cc416d1a7ae2af29b6b866499b3b047a8f01304"
    recipe = "birdmae kaldi-128 views=0-5,3-8 patches=mean window=mean"
    quantises = True

    def features(self, audio: Tensor) -> Tensor:
        """-> [windows * views, 1, 512, 128]. The views share the frames where they overlap."""
        xp = namespace(audio)
        bank = (filterbank(audio) - MEAN) / (2 * DEVIATION)
        firsts = [round(start_s * SAMPLE_RATE / spectra.HOP) for start_s, _ in self.views_s]
        views = xp.stack([bank[:, first : first + VIEW_FRAMES] for first in firsts], 1)
        views = views.reshape(-1, 1, VIEW_FRAMES, MEL_BINS)
        floor = xp.amin(views, axis=(1, 2, 3), keepdims=True)
        padding = xp.broadcast_to(floor, (len(views), 1, IMAGE_FRAMES - VIEW_FRAMES, MEL_BINS))
        return xp.concatenate([views, padding], axis=2)

    def network(self) -> "torch.nn.Module":
        from bioprof_model.encoders.vit import load

        return load(self.weights)
