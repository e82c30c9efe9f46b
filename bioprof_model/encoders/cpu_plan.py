"""Which precision this CPU uses for these weights. That is worked out once, by `cpu_trials`, and cached."""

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

_GRAPH_VERSION, _TRIALS_VERSION = 2, 3
_NAMES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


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
    command = [sys.executable, "-P", "-m", "bioprof_model.encoders.cpu_trials", files.encoder.spec]
    ranges = b"" if files.ranges is None else files.ranges.astype(np.float32).tobytes()
    result = subprocess.run(command, input=ranges, capture_output=True, check=False)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").strip().splitlines() or ["it was killed; is memory short?"]
        raise BioprofError(f"the encoder could not be prepared: {lines[-1].removeprefix('trials: ')}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
