"""BirdNET v2.4, from its makers' TensorFlow Lite file.

The file's spectrograms keep only the real part of a Fourier transform before their mel filters, so each is one
matrix product. We do that product here. The convolutional network that follows is in `birdnet_network`.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bioprof_model.audio import SAMPLE_RATE, resampling, spectra
from bioprof_model.encoders import birdnet_files
from bioprof_model.encoders.base import ViewByViewEncoder
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import Floats, Tensor, namespace, on_device_of

if TYPE_CHECKING:
    import torch

RATE = 48_000
_VIEW_SAMPLES = 3 * RATE
_VIEW_HOP = 5 * RATE // 2
_SPECTROGRAMS = ((2048, 278, 2), (1024, 280, 1))
"""Frame, hop and step. The first ends at 3 kHz and our audio at 16, so every second sample gives it exactly."""
_MEL_BINS, _FRAMES, _DIMENSIONS = 96, 511, 1024
_IMAGE, _EMBEDDING = b"model/concatenate/concat", b"model/GLOBAL_AVG_POOL/Mean"
_FLOAT32 = 0  # in TensorFlow Lite's schema


class Operator(NamedTuple):
    """One step of the file's graph. Its tensors are given by their numbers."""

    kind: str
    options: Any
    inputs: list[int]
    """Those that are computed, other than shapes."""
    constants: list[NDArray[Any]]
    output: int


class _Parts(NamedTuple):
    bands: list[tuple[Floats, int, int, float]]
    """Each spectrogram's projection, its hop in steps, its step and its exponent."""
    convolutions: list[Operator]
    classifier: tuple[Floats, Floats]


class BirdNET(ViewByViewEncoder):
    kind, title, terms = "birdnet", "BirdNET v2.4", birdnet_files.TERMS
    recipe = "birdnet-2.4 48k views=0-3,2.5-5.5,5-8 window=mean"
    views_s = ((0, 3), (2.5, 5.5), (5, 8))
    loop_s = 3.75  # so a repeated view falls between two others; looping all of 5 s would give the first view again
    may_name_species, species = True, 6522

    def __init__(self, spec: str, weights: Path) -> None:
        super().__init__(spec, weights)
        with weights.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise self._wrong_file()

    @classmethod
    def open(cls, location: str) -> Self:
        spec = f"{cls.kind}:{Path(location).expanduser().absolute()}" if location else cls.kind
        return cls(spec, birdnet_files.audio_model(location))

    @cached_property
    def label_files(self) -> dict[str, Path]:
        return birdnet_files.label_files(self.weights)

    def view_samples(self, audio: Tensor) -> Tensor:
        raised = resampling.resample(audio, SAMPLE_RATE, RATE)
        return spectra.frames(raised, _VIEW_SAMPLES, _VIEW_HOP).reshape(-1, _VIEW_SAMPLES)

    def view_features(self, samples: Tensor) -> Tensor:
        """-> [views, 2, 511, 96]. Each view is scaled to run from -1 to 1."""
        xp, bands = namespace(samples), []
        views = samples - xp.amin(samples, axis=1, keepdims=True)
        views *= 2 / (xp.amax(views, axis=1, keepdims=True) + 1e-6)
        views -= 1
        for projection, hop, step, exponent in self._parts.bands:
            half, taken = len(projection), views[:, ::step]
            forwards, backwards = (xp.asarray(own, copy=True) for own in (taken, xp.flip(taken, (1,))))
            # Samples 1 to N/2 of each frame, and their mirror images N - 1 to N/2.
            left = spectra.frames(forwards[:, 1:], half, hop)[:, :_FRAMES]
            last = taken.shape[1] - 2 * half - (_FRAMES - 1) * hop
            right = xp.flip(spectra.frames(backwards[:, last:], half, hop)[:, :_FRAMES], (1,))
            bands.append(abs((left + right) @ on_device_of(projection, views)) ** exponent)
        return xp.stack(bands, 1)

    def network(self) -> "torch.nn.Module":
        from bioprof_model.encoders.birdnet_network import BirdNetwork

        return BirdNetwork(self._parts.convolutions, self.classifier)

    def pool(self, parts: Floats) -> Floats:
        return super().pool(parts[:, :, :_DIMENSIONS])

    def logits(self, parts: Floats) -> Floats:
        return parts[:, :, _DIMENSIONS:].reshape(*parts.shape[:2], 2, -1).swapaxes(1, 2)

    @property
    def classifier(self) -> tuple[Floats, Floats]:
        return self._parts.classifier

    @cached_property
    def _parts(self) -> _Parts:
        """Read at first use, because deciding again from the store needs none of it."""
        from ai_edge_litert.schema_py_generated import ModelT

        data = self.weights.read_bytes()
        try:
            model = ModelT.InitFromPackedBuf(data, 0)
            operators, names = _operators(model), [tensor.name for tensor in model.subgraphs[0].tensors]
            *filters, (weight, bias) = (own.constants for own in operators if own.kind == "FULLY_CONNECTED")
            exponents = (own.constants[0].item() for own in operators if own.kind == "POW")
            bands = [
                (_projection(frame, step, mel[0]), hop // step, step, 2 * exponent)
                for (frame, hop, step), mel, exponent in zip(_SPECTROGRAMS, filters, exponents, strict=True)
            ]
            image, embedding = ([names[own.output] for own in operators].index(name) for name in (_IMAGE, _EMBEDDING))
            return _Parts(bands, operators[image + 1 : embedding], (weight.reshape(self.species, _DIMENSIONS), bias))
        except Exception as error:  # FlatBuffers doesn't validate, and fails in whichever way the bytes lead it
            raise self._wrong_file() from error

    def _wrong_file(self) -> BioprofError:
        return BioprofError(f"{self.weights} is not BirdNET v2.4's FP32 audio model; get that .tflite from its makers")


def _operators(model: Any) -> list[Operator]:
    """In order, without those that only work out shapes."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    tensors, kinds, found = model.subgraphs[0].tensors, {code: name for name, code in vars(BuiltinOperator).items()}, []
    for own in (own for own in model.subgraphs[0].operators if tensors[own.outputs[0]].type == _FLOAT32):
        inputs, constants = [], []
        for number, tensor in ((int(number), tensors[number]) for number in own.inputs if number >= 0):
            if (data := model.buffers[tensor.buffer].data) is not None:
                constants.append(data.view("<f4" if tensor.type == _FLOAT32 else "<i4").reshape(tensor.shape))
            elif tensor.type == _FLOAT32:
                inputs.append(number)
        kind = kinds[model.operatorCodes[own.opcodeIndex].builtinCode]
        found.append(Operator(kind, own.builtinOptions, inputs, constants, int(own.outputs[0])))
    return found


def _projection(frame: int, step: int, mel: Floats) -> Floats:
    """[frame / 2 / step, 96]: Hann taper, real part of the transform and mel filters in one, highest band first.

    All that is symmetric about the frame's middle, and zero at its start, so it applies to the frame folded in two.
    """
    cosines = np.fft.fft(mel.reshape(_MEL_BINS, frame // 2 + 1).astype(np.float64), frame).real
    half = (cosines[::-1] * np.hanning(frame + 1)[:-1])[:, 1 : frame // 2 + 1]
    half[:, -1] /= 2  # the middle sample is its own mirror image
    return np.ascontiguousarray(step * half[:, step - 1 :: step].T, np.float32)
