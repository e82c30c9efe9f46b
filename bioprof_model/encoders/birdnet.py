"""BirdNET v2.4, from its makers' TensorFlow Lite file.

The file's spectrograms keep only the real part of a Fourier transform before their mel filters, so each is one
matrix product. We do that product here, and hand the convolutional network that follows to the CPU runtime.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from bioprof_model.arrays import Floats
from bioprof_model.audio import SAMPLE_RATE, spectra
from bioprof_model.encoders.base import Encoder
from bioprof_model.errors import BioprofError

RATE = 48_000
_VIEW_SAMPLES = 3 * RATE
_VIEW_HOP = 5 * RATE // 2
_SPECTROGRAMS = ((2048, 278), (1024, 280))  # frame and hop
_MEL_BINS, _FRAMES, _DIMENSIONS = 96, 511, 1024
_IMAGE, _EMBEDDING = b"model/concatenate/concat", b"model/GLOBAL_AVG_POOL/Mean"
_MIN_CONFIDENCE = 0.25


class BirdNET(Encoder):
    recipe = "birdnet-2.4 48k views=0-3,2.5-5.5,5-8 window=mean"
    runs_on_cuda = False

    def __init__(self, spec: str, weights: Path) -> None:
        super().__init__(spec, weights)
        if not weights.is_file():
            raise BioprofError(f"the BirdNET model {weights} doesn't exist; point --encoder birdnet:FILE at it")
        model = self._read()
        try:
            (*filters, self._classifier), exponents = _operands(model, "FULLY_CONNECTED"), _operands(model, "POW")
            self._bands = [
                (_projection(frame, mel[0]), hop, 2 * float(exponent[0]))
                for (frame, hop), mel, exponent in zip(_SPECTROGRAMS, filters, exponents, strict=True)
            ]
            self._ends = [[tensor.name for tensor in model.subgraphs[0].tensors].index(n) for n in (_IMAGE, _EMBEDDING)]
        except (ValueError, IndexError) as error:
            raise self._wrong_file() from error

    def features(self, audio: Floats) -> Floats:
        """-> [windows * 3, 96, 511, 2]."""
        raised = np.stack([soxr.resample(window, SAMPLE_RATE, RATE) for window in audio])
        views = spectra.frames(raised, _VIEW_SAMPLES, _VIEW_HOP).reshape(-1, _VIEW_SAMPLES)
        views = views - views.min(1, keepdims=True)
        views = views * (2 / (views.max(1, keepdims=True) + np.float32(1e-6))) - 1
        image = np.empty((len(views), _MEL_BINS, _FRAMES, 2), np.float32)
        for view, samples in enumerate(views):
            backwards = samples[::-1].copy()
            for band, (projection, hop, exponent) in enumerate(self._bands):
                half = projection.shape[1]
                # Samples 1 to N/2 of each frame, and their mirror images N - 1 to N/2.
                left = spectra.frames(samples[1:], half, hop)[:_FRAMES]
                right = spectra.frames(backwards[:-half], half, 1)[::-hop][:_FRAMES]
                image[view, :, :, band] = np.abs(projection @ (left + right).T) ** np.float32(exponent)
        return image

    def graph(self, example: Floats) -> Any:
        import flatbuffers

        from bioprof_model.encoders.openvino_runtime import from_tflite

        model = self._read()
        graph = model.subgraphs[0]
        first, last = ([op.outputs[0] for op in graph.operators].index(end) for end in self._ends)
        graph.operators = graph.operators[first + 1 : last + 1]
        graph.inputs, graph.outputs, model.signatureDefs = self._ends[:1], self._ends[1:], None
        graph.tensors[self._ends[0]].shape = graph.tensors[self._ends[0]].shapeSignature = list(example.shape)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            file.write(builder.Output())
            file.flush()
            return from_tflite(Path(file.name), example)

    def suggest(self, embeddings: Floats) -> str | None:
        weight, bias = self._classifier
        logits = weight.reshape(-1, _DIMENSIONS) @ embeddings.mean(0) + bias
        best = int(logits.argmax())
        # Averaging three views dilutes a call that fills one, so the bar is low. A suggestion is never learnt from.
        confident = logits[best] > np.log(_MIN_CONFIDENCE / (1 - _MIN_CONFIDENCE)) - 2
        return self._names[best] if confident and len(self._names) == len(logits) else None

    @cached_property
    def _names(self) -> list[str]:
        """Common names, from the makers' label file where their downloads put it."""
        folder = self.weights.parent
        for file in [*folder.glob("*_Labels.txt"), *folder.glob("labels/en_us.txt"), *folder.glob("labels.txt")]:
            return [line.partition("_")[2] or line for line in file.read_text("utf-8-sig").splitlines() if line]
        return []

    def _read(self) -> Any:
        try:
            from ai_edge_litert.schema_py_generated import ModelT
        except ImportError as error:
            raise BioprofError("BirdNET needs an extra; run `./setup.sh birdnet` in BioPROF's folder") from error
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
