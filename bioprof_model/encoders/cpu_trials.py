"""Converts an encoder for OpenVINO, then tries each precision: a faster one is chosen only if it is right."""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.encoders import open_encoder
from bioprof_model.encoders.agreement import MIN_COSINE, MIN_FLOAT_COSINE, agreement, probe
from bioprof_model.encoders.cpu_plan import Files
from bioprof_model.encoders.openvino_runtime import compile_graph, core, ov
from bioprof_model.encoders.quantise import quantise
from bioprof_model.errors import exit_status
from bioprof_model.files import replacing
from bioprof_model.machine import cores

_MIN_GAIN = 1.15
_KEPT_INT8_GRAPHS = 4


class Trials:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._features = [np.ascontiguousarray(files.encoder.features(audio[None])) for audio in probe()]

    def floats(self) -> None:
        if not self._files.graph.exists():
            _save(self._files.encoder.graph(self._features[0]), self._files.graph)
        reference, seconds = self._run(self._files.graph, "f32")
        result: dict[str, Any] = {"chosen": "f32", "seconds": seconds, "cosines": {}}
        capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        for arithmetic in [name for name, needs in (("bf16", "BF16"), ("f16", "FP16")) if needs in capabilities]:
            embeddings, seconds = self._try(self._files.graph, arithmetic, reference)
            cosine = result["cosines"][arithmetic] = agreement(embeddings, reference)
            if cosine >= MIN_FLOAT_COSINE and seconds * _MIN_GAIN < result["seconds"]:
                result |= {"chosen": arithmetic, "seconds": seconds}
        _write(self._files.float_trial, result | {"reference": reference.tolist()})

    def int8(self, ranges: Floats) -> None:
        floats = json.loads(self._files.float_trial.read_bytes())
        reference, path = np.array(floats["reference"]), self._files.int8_trial
        graphs = (quantise(core.read_model(self._files.graph), ranges, narrow_sums) for narrow_sums in (False, True))
        tried = ((graph, *self._try(graph, floats["chosen"], reference)) for graph in graphs)
        graph, embeddings, seconds = min(tried, key=lambda trial: float(np.square(trial[1] - reference).sum()))
        cosine = agreement(embeddings, reference)
        if chosen := cosine >= MIN_COSINE and seconds * _MIN_GAIN < floats["seconds"]:
            _save(graph, path.with_suffix(".xml"))
        _write(path, {"chosen": chosen, "cosine": cosine, "seconds": seconds})
        for old in sorted(path.parent.glob("int8-*.json"), key=lambda file: -file.stat().st_mtime)[_KEPT_INT8_GRAPHS:]:
            for suffix in (".json", ".xml", ".bin"):
                old.with_suffix(suffix).unlink(missing_ok=True)

    def _try(self, graph: Any, arithmetic: str, reference: Floats) -> tuple[Floats, float]:
        """A precision that the runtime offers and then can't compile counts as wrong."""
        try:
            return self._run(graph, arithmetic)
        except RuntimeError:
            return np.zeros_like(reference), math.inf

    def _run(self, graph: Any, arithmetic: str) -> tuple[Floats, float]:
        """The probe's embeddings, and the least time that one took."""
        request = compile_graph(graph, arithmetic, 1, min(cores(), 4)).create_infer_request()
        parts, seconds = [], []
        for features in self._features:
            start = time.perf_counter()
            parts.append(request.infer(features)[0])
            seconds.append(time.perf_counter() - start)
        return self._files.encoder.pool(np.stack(parts))[:, 0], min(seconds)


def _save(graph: Any, path: Path) -> None:
    with replacing(path) as draft:
        ov.save_model(graph, draft, compress_to_fp16=False)
        with replacing(path.with_suffix(".bin")) as weights:
            draft.with_suffix(".bin").rename(weights)


def _write(path: Path, result: dict[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(result))


def _main() -> None:
    given = np.frombuffer(sys.stdin.buffer.read(), np.float32).reshape(3, -1)
    files = Files(open_encoder(sys.argv[1]), given if given.size else None)
    trials = Trials(files)
    if not files.float_trial.exists():
        trials.floats()
    if files.ranges is not None:
        trials.int8(files.ranges)


if __name__ == "__main__":
    sys.exit(exit_status("trials", _main))
