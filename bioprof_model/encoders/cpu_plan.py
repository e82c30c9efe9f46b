"""Which precision this CPU uses for these weights. It is worked out once, by `cpu_trials`, and cached."""

import hashlib
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from bioprof_model.arrays import Floats
from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.openvino_runtime import core, ov
from bioprof_model.encoders.runtime import Precision
from bioprof_model.errors import BioprofError
from bioprof_model.files import cache_dir

_VERSION = 1
NAMES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


@dataclass(frozen=True)
class Plan:
    graph: Path
    arithmetic: str
    """OpenVINO's name for the floating-point type."""
    int8_graph: Path | None = None
    errors: Floats | None = None

    @property
    def name(self) -> str:
        return "int8" if self.int8_graph else NAMES[self.arithmetic]


@dataclass(frozen=True)
class Files:
    """Where the trials leave their results."""

    encoder: Encoder
    ranges: Floats | None

    @property
    def graph(self) -> Path:
        return cache_dir() / "runtimes" / _digest(self.encoder.id, ov.get_version(), _VERSION) / "float32.xml"

    @property
    def float_trial(self) -> Path:
        cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        return self.graph.with_name(f"float-{_digest(cpu, os.environ.get('ONEDNN_MAX_CPU_ISA'))}.json")

    @property
    def int8_trial(self) -> Path:
        assert self.ranges is not None
        return self.graph.with_name(f"int8-{_digest(self.float_trial.name, self.ranges.tobytes().hex())}.json")


def plan(encoder: Encoder, precision: Precision, ranges: Floats | None) -> Plan:
    files = Files(encoder, ranges if precision == "auto" else None)
    last = files.float_trial if files.ranges is None else files.int8_trial
    if not last.exists():
        last.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(last.with_name("lock")):
            if not last.exists():
                _run_trials(files)
    if precision == "float32":
        return Plan(files.graph, "f32")
    arithmetic = json.loads(files.float_trial.read_bytes())["chosen"]
    if files.ranges is None or not (trial := json.loads(last.read_bytes()))["chosen"]:
        return Plan(files.graph, arithmetic)
    return Plan(files.graph, arithmetic, last.with_suffix(".xml"), np.array(trial["errors"], np.float32))


def _run_trials(files: Files) -> None:
    """In a process of their own, so that a daemon doesn't keep PyTorch in memory for months."""
    logging.getLogger(__name__).info("preparing %s for this CPU; this happens once", files.encoder.spec)
    command = [sys.executable, "-P", "-m", "bioprof_model.encoders.cpu_trials", files.encoder.spec]
    ranges = b"" if files.ranges is None else files.ranges.astype(np.float32).tobytes()
    result = subprocess.run(command, input=ranges, capture_output=True, check=False)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").strip().splitlines() or ["it was killed; is memory short?"]
        raise BioprofError(f"the encoder could not be prepared: {lines[-1].removeprefix('trials: ')}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
