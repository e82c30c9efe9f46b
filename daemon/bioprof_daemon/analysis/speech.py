"""Finding human speech with Silero VAD, so that it is never saved."""

from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import soxr

from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, spectra, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.encoders.graphs import Network
from bioprof_model.support.arrays import Floats
from bioprof_model.support.machine import cores

_SPEECH_LABELS = ("speech", "human voice", "human vocal", "voice", "human")
_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
# Each pass is a sample rate, and a probability of speech that so many frames of 32 ms must reach.
_SUSPECTING = ((6_000, 0.5, 8), (_RATE, 0.9, 8))
"""First without the band above 3 kHz, where birds both mask speech and pass for it."""
_CONFIRMING = (4_000, 0.4, 4)
"""A voice is still one under 2 kHz, where little is left of most birds."""


def names_speech(labels: Iterable[str]) -> bool:
    return any(label.lower() in _SPEECH_LABELS for label in labels)


class SpeechDetector:
    def __init__(self) -> None:
        # Importing the package would import PyTorch; its model file is all that we need.
        model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
        self._network = Network(Path(str(model)), "f32", cores())
        self._state = np.zeros((1, 1, 128), np.float32)

    def __call__(self, audio: Floats) -> bool:
        """`audio` is at 32 kHz, up to a window long."""
        audio = fill(audio)
        return any(self._passes(audio, *own) for own in _SUSPECTING) and self._passes(audio, *_CONFIRMING)

    def _passes(self, audio: Floats, rate: int, probability: float, spoken_frames: int) -> bool:
        audio = soxr.resample(audio, SAMPLE_RATE, rate)
        audio = audio if rate == _RATE else soxr.resample(audio, rate, _RATE)
        padded = np.pad(synthetic.at_level(audio[: WINDOW_S * _RATE], -24), (_CONTEXT, 0))
        frames = spectra.frames(padded, _CONTEXT + _FRAME, _FRAME)
        return bool((self._network(frames, self._state, self._state) >= probability).sum() >= spoken_frames)
