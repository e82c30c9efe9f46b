"""Whisper's front end, for 8 s in place of its usual 30."""

from typing import TYPE_CHECKING

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, spectra
from bioprof_model.encoders.base import HubEncoder
from bioprof_model.support.arrays import Floats, Tensor, namespace, on_device_of

if TYPE_CHECKING:
    import torch

_MEL_BINS = 80
_TOP_HZ = 8_000
_BINS = 1 + _TOP_HZ * spectra.FRAME // SAMPLE_RATE


def _slaney_filters() -> Floats:
    """Evenly spaced below 1 kHz and logarithmically above, each of equal area."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_TOP_HZ / 1000) / growth, _MEL_BINS + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * growth))
    filters = spectra.triangles(np.linspace(0, _TOP_HZ, _BINS), corners)
    return (filters * 2 / (corners[2:] - corners[:-2])).astype(np.float32)


# The low half of a 25 ms spectrum at 32 kHz is the spectrum at Whisper's 16 kHz, at twice the amplitude. Halving the
# taper therefore does the resampling.
_TAPER = (np.hanning(spectra.FRAME + 1)[:-1] / 2).astype(np.float32)
_FILTERS = _slaney_filters()


class Whisper(HubEncoder):
    kind, title = "whisper", "Whisper"
    hub_id, revision = "openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
    recipe = "whisper logmel-80 8s block=3/4 time=mean,std,max views=0-5,3-8"
    whole_is_mean = False

    def features(self, audio: Tensor) -> Tensor:
        """-> [windows, 80, 800]."""
        xp, half = namespace(audio), spectra.FRAME // 2
        before, after = xp.flip(audio[:, 1 : half + 1], (1,)), xp.flip(audio[:, -half - 1 : -1], (1,))
        framed = spectra.frames(xp.concatenate([before, audio, after], axis=1))[:, :-1] * on_device_of(_TAPER, audio)
        logs = xp.log10((spectra.power(framed, spectra.FRAME, _BINS) @ on_device_of(_FILTERS, audio)).clip(min=1e-10))
        logs = xp.maximum(logs, xp.amax(logs, axis=(1, 2), keepdims=True) - 8)
        return ((logs + 4) / 4).swapaxes(1, 2)

    def network(self) -> "torch.nn.Module":
        from bioprof_model.encoders.whisper_network import PooledWhisper

        return PooledWhisper(self.weights.parent)

    def pool(self, parts: Floats) -> Floats:
        return parts
