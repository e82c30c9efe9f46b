"""Finding human speech with Silero VAD, so that it is never saved."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import soxr

from bioprof_model.arrays import Floats
from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, spectra, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.encoders.network import Network
from bioprof_model.machine import cores

_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
_SPOKEN_FRAMES = 4  # an eighth of a second
_PASSES = ((6_000, 0.5), (_RATE, 0.9))
"""(rate, probability): first without the band above 3 kHz, where birds both mask speech and pass for it."""


class SpeechDetector:
    def __init__(self) -> None:
        # Importing the package would import PyTorch; its model file is all that we need.
        model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
        self._network = Network(Path(str(model)), "f32", cores())
        self._state = np.zeros((1, 1, 128), np.float32)

    def __call__(self, audio: Floats) -> bool:
        """`audio` is at 32 kHz, up to a window long."""
        audio = fill(audio)
        return any(self._probability(soxr.resample(audio, SAMPLE_RATE, rate), rate) >= bar for rate, bar in _PASSES)

    def _probability(self, audio: Floats, rate: int) -> float:
        audio = audio if rate == _RATE else soxr.resample(audio, rate, _RATE)
        padded = np.pad(synthetic.at_level(audio[: WINDOW_S * _RATE], -24), (_CONTEXT, 0))
        frames = spectra.frames(padded, _CONTEXT + _FRAME, _FRAME)
        return float(np.sort(self._network(frames, self._state, self._state))[-_SPOKEN_FRAMES])
