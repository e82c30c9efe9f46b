"""BirdNET v2.4, from its makers' TensorFlow Lite file.

The file's spectrograms keep only the real part of a Fourier transform before their mel filters, so each is one
matrix product. We do that product here, and hand the convolutional network that follows to the CPU runtime.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr

from bioprof_model.audio import SAMPLE_RATE, spectra
from bioprof_model.encoders.base import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import Floats

RATE = 48_000
_VIEW_SAMPLES = 3 * RATE
_VIEW_HOP = 5 * RATE // 2
_SPECTROGRAMS = ((2048, 278), (1024, 280))  # frame and hop
_MEL_BINS, _FRAMES, _DIMENSIONS = 96, 511, 1024
_IMAGE, _EMBEDDING = b"model/concatenate/concat", b"model/GLOBAL_AVG_POOL/Mean"
_STEPS, _SHORT_STEPS = 6, 4
"""A view's embedding is the mean of 6 steps in time. Classifying 4 neighbours at once dilutes a short call less."""


class _Parts(NamedTuple):
    bands: list[tuple[Floats, int, float]]
    """Each spectrogram's projection, hop and exponent."""
    classifier: list[Floats]
    ends: list[int]
    """The tensors between which the convolutional network lies."""


class BirdNET(Encoder):
    recipe = "birdnet-2.4 48k views=0-3,2.5-5.5,5-8 window=mean"
    views_s = ((0, 3), (2.5, 5.5), (5, 8))
    loop_s = 3.75  # so a repeated view falls between two others; looping all of 5 s would give the first view again
    species = 6522
    runs_on_cuda = False

    def __init__(self, spec: str, weights: Path) -> None:
        super().__init__(spec, weights)
        with weights.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise self._wrong_file()

    @cached_property
    def _parts(self) -> _Parts:
        """Read at first use, because deciding again from the store needs none of it."""
        model = self._read()
        try:
            (*filters, classifier), exponents = _operands(model, "FULLY_CONNECTED"), _operands(model, "POW")
            bands = [
                (_projection(frame, mel[0]), hop, 2 * float(exponent[0]))
                for (frame, hop), mel, exponent in zip(_SPECTROGRAMS, filters, exponents, strict=True)
            ]
            graph = model.subgraphs[0]
            image, embedding = ([tensor.name for tensor in graph.tensors].index(n) for n in (_IMAGE, _EMBEDDING))
            (steps,) = (int(op.inputs[0]) for op in graph.operators if op.outputs[0] == embedding)
        except (ValueError, IndexError) as error:
            raise self._wrong_file() from error
        return _Parts(bands, classifier, [image, steps])

    def features(self, audio: Floats) -> Floats:
        """-> [windows * 3, 96, 511, 2]."""
        raised = np.stack([soxr.resample(window, SAMPLE_RATE, RATE) for window in audio])
        views = spectra.frames(raised, _VIEW_SAMPLES, _VIEW_HOP).reshape(-1, _VIEW_SAMPLES)
        views = views - views.min(1, keepdims=True)
        views = views * (2 / (views.max(1, keepdims=True) + np.float32(1e-6))) - 1
        image = np.empty((len(views), _MEL_BINS, _FRAMES, 2), np.float32)
        for view, samples in enumerate(views):
            backwards = samples[::-1].copy()
            for band, (projection, hop, exponent) in enumerate(self._parts.bands):
                half = projection.shape[1]
                # Samples 1 to N/2 of each frame, and their mirror images N - 1 to N/2.
                left = spectra.frames(samples[1:], half, hop)[:_FRAMES]
                right = spectra.frames(backwards[:-half], half, 1)[::-hop][:_FRAMES]
                image[view, :, :, band] = np.abs(projection @ (left + right).T) ** np.float32(exponent)
        return image

    def graph(self, example: Floats) -> Any:
        """Each view's output is its embedding, then every species' peak logit, then every species' plain one."""
        from bioprof_model.encoders.graphs import ops, ov

        network, (weight, bias) = self._convolutions(example), self.classifier
        steps = ops.reshape(network.get_results()[0].input_value(0), [len(example), _STEPS, _DIMENSIONS], False)
        spans = [(first, first + _SHORT_STEPS) for first in range(_STEPS - _SHORT_STEPS + 1)] + [(0, _STEPS)]
        means = [ops.reduce_mean(ops.slice(steps, [first], [end], [1], [1]), [1], True) for first, end in spans]
        logits = ops.add(ops.matmul(ops.concat(means, 1), weight.copy(), False, True), bias.copy())
        short, plain = ops.variadic_split(logits, 1, [len(spans) - 1, 1]).outputs()
        output = ops.squeeze(ops.concat([means[-1], ops.reduce_max(short, [1], True), plain], 2), [1])
        return ov.Model([output], network.get_parameters())

    def pool(self, parts: Floats) -> Floats:
        return super().pool(parts[:, :, :_DIMENSIONS])

    def logits(self, parts: Floats) -> Floats:
        return parts[:, :, _DIMENSIONS:].reshape(*parts.shape[:2], 2, -1).swapaxes(1, 2)

    @property
    def classifier(self) -> tuple[Floats, Floats]:
        weight, bias = self._parts.classifier
        return weight.reshape(-1, _DIMENSIONS), bias

    def _convolutions(self, example: Floats) -> Any:
        import flatbuffers

        from bioprof_model.encoders.graphs import from_tflite

        model, ends = self._read(), self._parts.ends
        graph = model.subgraphs[0]
        first, last = ([op.outputs[0] for op in graph.operators].index(end) for end in ends)
        graph.operators = graph.operators[first + 1 : last + 1]
        graph.inputs, graph.outputs, model.signatureDefs = ends[:1], ends[1:], None
        graph.tensors[ends[0]].shape = graph.tensors[ends[0]].shapeSignature = list(example.shape)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            file.write(builder.Output())
            file.flush()
            return from_tflite(Path(file.name), example)

    def _read(self) -> Any:
        from ai_edge_litert.schema_py_generated import ModelT

        data = self.weights.read_bytes()
        try:
            return ModelT.InitFromPackedBuf(data, 0)
        except Exception as error:  # FlatBuffers doesn't validate, and fails in whichever way the bytes lead it
            raise self._wrong_file() from error

    def _wrong_file(self) -> BioprofError:
        return BioprofError(f"{self.weights} is not BirdNET v2.4's FP32 audio model; get that .tflite from its makers")


def _operands(model: Any, operator: str) -> list[Any]:
    """For each operator of this kind in turn, the constants that it takes."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    graph, found = model.subgraphs[0], []
    for op in graph.operators:
        if model.operatorCodes[op.opcodeIndex].builtinCode == getattr(BuiltinOperator, operator):
            buffers = [model.buffers[graph.tensors[index].buffer].data for index in op.inputs if index >= 0]
            constants = [np.frombuffer(data.tobytes(), "<f4") for data in buffers if data is not None]
            found.append(constants[0] if operator == "POW" else constants)
    return found


def _projection(frame: int, mel: Floats) -> Floats:
    """[96, frame / 2]: Hann taper, real part of the transform and mel filters in one, highest band first.

    All that is symmetric about the frame's middle, and zero at its start, so it applies to the frame folded in two.
    """
    cosines = np.fft.fft(mel.reshape(_MEL_BINS, frame // 2 + 1).astype(np.float64), frame).real
    half = (cosines[::-1] * np.hanning(frame + 1)[:-1])[:, 1 : frame // 2 + 1]
    half[:, -1] /= 2  # the middle sample is its own mirror image
    return half.astype(np.float32)
