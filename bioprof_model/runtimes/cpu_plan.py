"""Which precision this CPU uses for these weights.

Trials convert the encoder for OpenVINO and time each precision. A faster one is chosen only if it is right. They run
once, and their result is cached.
"""

import hashlib
import json
import logging
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from bioprof_model.encoders import open_encoder
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.graphs import compile_graph, core, ov
from bioprof_model.errors import BioprofError
from bioprof_model.runtimes.base import MIN_COSINE, MIN_FLOAT_COSINE, Precision, agreement, probe
from bioprof_model.runtimes.quantise import quantise
from bioprof_model.support.arrays import Floats
from bioprof_model.support.child import Child, ChildEndedError, ChildFaultError, Send
from bioprof_model.support.files import cache_dir, replacing
from bioprof_model.support.machine import cores

_GRAPH_VERSION, _TRIALS_VERSION = 5, 3
_NAMES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_MIN_GAIN = 1.15
_KEPT_INT8_GRAPHS = 4


@dataclass(frozen=True)
class Plan:
    precision: str
    graph: Path
    arithmetic: str
    """OpenVINO's name for the floating-point type."""


@dataclass(frozen=True)
class Files:
    """Where the trials leave their results."""

    encoder: Encoder
    ranges: Floats | None

    @property
    def graph(self) -> Path:
        digest = _digest(self.encoder.id, ov.get_version(), _GRAPH_VERSION)
        return cache_dir() / "runtimes" / digest / "float32.xml"

    @property
    def float_trial(self) -> Path:
        cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        digest = _digest(cpu, os.environ.get("ONEDNN_MAX_CPU_ISA"), _TRIALS_VERSION)
        return self.graph.with_name(f"float-{digest}.json")

    @property
    def int8_trial(self) -> Path:
        assert self.ranges is not None
        return self.graph.with_name(f"int8-{_digest(self.float_trial.name, self.ranges.tobytes().hex())}.json")


def plan(encoder: Encoder, precision: Precision, ranges: Floats | None) -> Plan:
    """The fastest precision that agrees with float32 on this CPU. With `ranges`, 8 bits are tried too."""
    files = Files(encoder, ranges if precision == "auto" else None)
    last = files.float_trial if files.ranges is None else files.int8_trial
    if not last.exists():
        last.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(last.with_name("lock")):
            if not last.exists():
                _run_trials(files)
    arithmetic = json.loads(files.float_trial.read_bytes())["chosen"] if precision == "auto" else "f32"
    if files.ranges is not None and json.loads(last.read_bytes())["chosen"]:
        return Plan("int8", last.with_suffix(".xml"), arithmetic)
    return Plan(_NAMES[arithmetic], files.graph, arithmetic)


def _run_trials(files: Files) -> None:
    """In a process of their own, so that a daemon doesn't keep PyTorch in memory for months."""
    logging.getLogger(__name__).info("preparing %s for this CPU; this happens once", files.encoder.spec)
    child = Child(_try_precisions)
    try:
        list(child.call(files.encoder.spec, files.ranges))
    except (ChildEndedError, ChildFaultError) as error:
        reason = " ".join(str(error).split()) or "it was killed; is memory short?"
        raise BioprofError(f"the encoder could not be prepared: {reason}") from error
    finally:
        child.end()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Trials:
    def __init__(self, files: Files) -> None:
        self._files = files

    def floats(self) -> None:
        if not self._files.graph.exists():
            _save(self._files.encoder.graph(), self._files.graph)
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
        """The probe's embeddings, and the least time that a call of the network took."""
        request = compile_graph(graph, arithmetic, 1, min(cores(), 4)).create_infer_request()
        seconds = []

        def timed(features: Floats) -> Floats:
            given, start = np.ascontiguousarray(features), time.perf_counter()
            output = request.infer(given)[0]
            seconds.append(time.perf_counter() - start)
            return output

        parts = [self._files.encoder.run(timed, audio) for audio in probe()]
        return self._files.encoder.pool(np.stack(parts))[:, 0], min(seconds)


def _save(graph: Any, path: Path) -> None:
    with replacing(path) as draft:
        ov.save_model(graph, draft, compress_to_fp16=False)
        with replacing(path.with_suffix(".bin")) as weights:
            draft.with_suffix(".bin").rename(weights)


def _write(path: Path, result: dict[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(result))


def _try_precisions(_send: Send, spec: str, ranges: Floats | None) -> None:
    files = Files(open_encoder(spec), ranges)
    trials = Trials(files)
    if not files.float_trial.exists():
        trials.floats()
    if files.ranges is not None:
        trials.int8(files.ranges)
