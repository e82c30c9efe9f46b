"""The saved format: a folder of versioned JSON and safetensors. docs/bundle-format.md describes it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from bioprof_model.encoders import Encoder, open_encoder
from bioprof_model.errors import BioprofError
from bioprof_model.examples import Examples, Labelled
from bioprof_model.openset.cues import CueScorer, Space, Spread
from bioprof_model.openset.detectors import Calibration, Detectors, Likeness, Projection
from bioprof_model.openset.gate import Gate
from bioprof_model.openset.head import Head
from bioprof_model.openset.rule import Fusion, Rule
from bioprof_model.support.arrays import Floats, Ints
from bioprof_model.support.files import previous

FORMAT = 2
_SINCE_FORMAT_2 = ("precision", "scientific_names")
MANIFEST, ARRAYS = "bundle.json", "arrays.safetensors"
STARTER = Path(__file__).with_name("starter")

Coarsest: TypeAlias = Literal["8-bit", "16-bit", "float32"]


@dataclass(frozen=True)
class Bundle:
    """A trained model. `Scorer` is the one way to score with it."""

    labels: tuple[str, ...]
    encoder: str
    embedding_id: str
    rule: Detectors | Rule
    """A `Rule` judges whole windows: it is the published method's, or from format 1."""
    gate: Gate
    memory: Labelled | Examples
    """A capped sample of the training and outlier rows, so that it can be taught more without their audio."""
    calibration: Floats
    """Percentiles 0 to 100 of the knownness of held-out known rows."""
    ranges: Floats | None
    """The encoder's activation ranges on training clips, for 8-bit arithmetic."""
    training: dict[str, Any]
    precision: Coarsest = "16-bit"
    """The coarsest that passed the trainer's check."""
    scientific_names: Sequence[str | None] = ()
    """By class, for a bundle of detectors."""

    @cached_property
    def id(self) -> str:
        return self._serialised[0]["id"]

    @property
    def thresholds(self) -> Floats:
        """By class: the knownness at which it is detected."""
        if isinstance(self.rule, Detectors):
            return self.rule.calibration.thresholds
        return np.full(len(self.labels), self.rule.threshold)

    @property
    def dimensions(self) -> int:
        return len(self.gate.deviation)

    @property
    def species(self) -> Ints:
        """By class: the number of the encoder's own species that its detector starts from, or -1."""
        return self.rule.calibration.species if isinstance(self.rule, Detectors) else np.full(len(self.labels), -1)

    @cached_property
    def seasonal_species(self) -> Ints:
        """Those of `species` whose logits follow their likelihood at a recording's place and week."""
        return self.species[self.rule.calibration.follows_range if isinstance(self.rule, Detectors) else []]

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

        labels = tuple(manifest["labels"])
        rule: Detectors | Rule
        memory: Labelled | Examples
        if section("projection"):
            memory = Labelled.unpack(section("memory"), manifest["memory"])
            parts = Projection(**section("projection")), Likeness(**section("likeness"))
            rule = Detectors(*parts, Calibration(**section("detectors")))
            count = len(rule.calibration.thresholds)
        else:
            memory, cue_scorer = (
                Examples.unpack(section("memory"), manifest["memory"]),
                CueScorer(Head(**section("head"))),
            )
            if section("space"):
                space, spread = Space(**section("space")), Spread(**section("spread"))
                cue_scorer = CueScorer(cue_scorer.head, space, spread, memory.embeddings, memory.labels(labels))
            rule = Rule(cue_scorer, tuple(manifest["cues"]), Fusion(**section("fusion")), float(manifest["threshold"]))
            count = len(cue_scorer.head.parameters)
        if len(labels) != count:
            raise ValueError("the labels don't match the arrays")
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
        rule, (packed, texts) = self.rule, self.memory.pack()
        arrays = {f"memory.{name}": value for name, value in packed.items()} | {"calibration": self.calibration}
        parts: dict[str, Any]
        if isinstance(rule, Detectors):
            parts = {"projection": rule.projection, "likeness": rule.likeness, "detectors": rule.calibration}
        else:
            cue_scorer = rule.cue_scorer
            parts = {
                "head": cue_scorer.head,
                "space": cue_scorer.space,
                "spread": cue_scorer.spread,
                "fusion": rule.fusion,
            }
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
            **({"cues": list(rule.cues), "threshold": rule.threshold} if isinstance(rule, Rule) else {}),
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
    parts = [manifest.get(name) for name in ("labels", "embedding_id", "cues", "threshold", "arrays_sha256")]
    parts += [manifest[name] for name in _SINCE_FORMAT_2 if manifest["format"] > 1]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
