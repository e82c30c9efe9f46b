"""The saved format: a folder of versioned JSON and safetensors. docs/bundle-format.md describes it."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from bioprof_model.arrays import Bools, Floats, unit
from bioprof_model.encoders import Encoder, open_encoder
from bioprof_model.errors import BioprofError
from bioprof_model.examples import Examples
from bioprof_model.files import previous
from bioprof_model.openset.cues import Judge, Space, Spread
from bioprof_model.openset.fusion import Fusion
from bioprof_model.openset.gate import Gate
from bioprof_model.openset.head import Head
from bioprof_model.openset.rule import Rule

FORMAT = 2
_SINCE_FORMAT_2 = ("by_view", "precision")
MANIFEST, ARRAYS = "bundle.json", "arrays.safetensors"
STARTER = Path(__file__).with_name("starter")

Coarsest: TypeAlias = Literal["8-bit", "16-bit", "float32"]


@dataclass(frozen=True)
class Bundle:
    """A trained model. `Scorer` is the one way to score with it."""

    labels: tuple[str, ...]
    encoder: str
    embedding_id: str
    rule: Rule
    gate: Gate
    memory: Examples
    """A capped sample of the training and outlier rows, so that it can be taught more without their audio."""
    calibration: Floats
    """Percentiles 0 to 100 of the knownness of held-out known rows."""
    ranges: Floats | None
    """The encoder's activation ranges on training clips, for 8-bit arithmetic."""
    training: dict[str, Any]
    by_view: bool = False
    """Whether each view may name a class of its own. If not, a window has one class at most, as published."""
    precision: Coarsest = "16-bit"
    """The coarsest that passed the trainer's check."""

    @cached_property
    def id(self) -> str:
        return self._serialised[0]["id"]

    @cached_property
    def calling_classes(self) -> Bools:
        """By class: whether its sounds stand out from their noise, as birds do and rain doesn't."""
        own = self.memory[~self.memory.varied]
        return np.array([2 * own.calling[own.names == name].sum() >= (own.names == name).sum() for name in self.labels])

    @cached_property
    def background_examples(self) -> tuple[Floats, Bools, Floats]:
        """Their directions from the centre of all examples, whether something stands out in each, and that centre."""
        own, centre = self.memory[self.memory.is_background], self.memory.embeddings.mean(0)
        return unit(own.embeddings - centre), own.calling, centre

    def open_encoder(self, spec: str | None = None) -> Encoder:
        """The encoder that it was trained with. `spec` says where the same weights are on this machine."""
        encoder = open_encoder(spec or self.encoder)
        if encoder.id != self.embedding_id:
            raise BioprofError(
                f"{encoder.spec} doesn't hold the weights that the bundle was trained with ({self.encoder}); "
                "point --encoder at those, or train again"
            )
        return encoder

    def write(self, folder: Path) -> None:
        """Write into a new folder. Use `files.replacing` to put that in place."""
        manifest, arrays = self._serialised
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ARRAYS).write_bytes(arrays)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")

    @classmethod
    def load(cls, folder: str | Path) -> "Bundle":
        folder = located(Path(folder))
        if not (folder / MANIFEST).is_file():
            raise BioprofError(f"{folder} is not a bundle: it has no {MANIFEST}; make one with bioprof-train")
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] not in (1, FORMAT):
                raise BioprofError(f"{folder} has bundle format {manifest['format']}, from a newer BioPROF; upgrade")
            data = (folder / ARRAYS).read_bytes()
            if hashlib.sha256(data).hexdigest() != manifest["arrays_sha256"]:
                raise ValueError(f"{ARRAYS} doesn't match its checksum")
            bundle = cls._from(manifest, safetensors.numpy.load(data))
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise BioprofError(f"the bundle {folder} is damaged ({error!r}); copy or train it again") from error
        bundle.__dict__["id"] = _identify(manifest)
        return bundle

    @classmethod
    def _from(cls, manifest: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> "Bundle":
        def section(name: str) -> dict[str, NDArray[Any]]:
            return {key.partition(".")[2]: value for key, value in arrays.items() if key.startswith(f"{name}.")}

        labels, memory = tuple(manifest["labels"]), Examples.unpack(section("memory"), manifest["memory"])
        judge = Judge(Head(**section("head")))
        if len(labels) != len(judge.head.parameters):
            raise ValueError("the labels don't match the head")
        if section("space"):
            space, spread = Space(**section("space")), Spread(**section("spread"))
            judge = Judge(judge.head, space, spread, memory.embeddings, memory.labels(labels))
        rule = Rule(judge, tuple(manifest["cues"]), Fusion(**section("fusion")), float(manifest["threshold"]))
        return cls(
            labels=labels,
            encoder=manifest["encoder"],
            embedding_id=manifest["embedding_id"],
            rule=rule,
            gate=Gate(**section("gate")),
            memory=memory,
            calibration=arrays["calibration"],
            ranges=arrays.get("ranges"),
            training=manifest["training"],
            **{name: manifest[name] for name in _SINCE_FORMAT_2 if manifest["format"] > 1},
        )

    @cached_property
    def _serialised(self) -> tuple[dict[str, Any], bytes]:
        judge, (packed, texts) = self.rule.judge, self.memory.pack()
        arrays = {f"memory.{name}": value for name, value in packed.items()} | {"calibration": self.calibration}
        parts = {"head": judge.head, "space": judge.space, "spread": judge.spread, "fusion": self.rule.fusion}
        for name, part in (parts | {"gate": self.gate}).items():
            arrays |= {f"{name}.{field.name}": getattr(part, field.name) for field in fields(part)} if part else {}
        if self.ranges is not None:
            arrays["ranges"] = self.ranges
        data = safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in arrays.items()})
        manifest = {
            "format": FORMAT,
            "labels": list(self.labels),
            "encoder": self.encoder,
            "embedding_id": self.embedding_id,
            "cues": list(self.rule.cues),
            "threshold": self.rule.threshold,
            **{name: getattr(self, name) for name in _SINCE_FORMAT_2},
            "training": self.training,
            "arrays_sha256": hashlib.sha256(data).hexdigest(),
            "memory": texts,
        }
        return {"id": _identify(manifest)} | manifest, data


def located(folder: Path) -> Path:
    """`folder`, or the bundle that was there if its replacement was interrupted."""
    return previous(folder) if not folder.exists() and previous(folder).exists() else folder


def _identify(manifest: dict[str, Any]) -> str:
    """Covers all that decides a verdict."""
    parts = [manifest[name] for name in ("labels", "embedding_id", "cues", "threshold", "arrays_sha256")]
    parts += [manifest[name] for name in _SINCE_FORMAT_2 if manifest["format"] > 1]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
