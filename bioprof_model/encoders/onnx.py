"""Any model in ONNX format that hears raw audio, described by the card in its folder. See docs/other-models.md."""

import hashlib
import math
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bioprof_model.audio import MAX_RATE, MIN_RATE, SAMPLE_RATE, WINDOW_S, resampling
from bioprof_model.encoders.base import ViewByViewEncoder, label_lines
from bioprof_model.encoders.weights import sha256
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.support.arrays import Floats, logit
from bioprof_model.support.config import read_toml

CARD = "card.toml"
_MAX_CLASSES, _MAX_LABEL_BYTES = 65_535, 16 << 20  # a stored window numbers its species in 16 bits
_LEAST_SCORE = 1e-7


class ModelCard(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = ""
    model: str = "model.onnx"
    rate: int = Field(ge=MIN_RATE, le=MAX_RATE)
    view_s: float = Field(ge=1, le=WINDOW_S)
    embedding: int | str = Field(union_mode="left_to_right")  # so that "1" is a number
    scores: int | str | None = Field(None, union_mode="left_to_right")
    scores_are: Literal["logits", "probabilities"] | None = None
    labels: str = "labels.txt"
    birdnet: str = ""

    @classmethod
    def read(cls, file: Path) -> "ModelCard":
        if not file.is_file():
            raise UsageError(f"{file.parent} has no {CARD}; write one, with the model's rate, view_s and embedding")
        try:
            card = cls(**read_toml(file, "check --encoder"))
        except ValidationError as error:
            problem = min(error.errors(), key=lambda own: own["type"] != "extra_forbidden")
            cure = f"a card has: {', '.join(cls.model_fields)}"
            raise UsageError(f"`{problem['loc'][0]}` in {file} is wrong: {problem['msg']}; {cure}") from None
        if (card.scores is None) != (card.scores_are is None):
            raise UsageError(f'{file} needs both `scores` and `scores_are` ("logits" or "probabilities"), or neither')
        return card


class OnnxModel(ViewByViewEncoder):
    kind = "onnx"
    may_name_species, runs_on_cuda = True, False

    def __init__(self, folder: Path) -> None:
        self._card = card = ModelCard.read(folder / CARD)
        super().__init__(f"{self.kind}:{folder}", folder / card.model)
        if not self.weights.is_file():
            raise UsageError(f"{self.weights} doesn't exist; name the model's file as `model` in {CARD}")
        self.title = card.name or folder.name
        self.range_model_at = card.birdnet and str(folder / Path(card.birdnet).expanduser())
        starts_s = np.linspace(0, WINDOW_S - card.view_s, math.ceil(WINDOW_S / card.view_s)).round(4).tolist()
        self.views_s = tuple((start_s, start_s + card.view_s) for start_s in starts_s)
        self._labels = folder / card.labels
        self.species = 0 if card.scores is None else _count_labels(self._labels)
        self.recipe = f"onnx {card.model_dump(exclude={'name', 'model', 'labels', 'birdnet'})} {self.species}"

    @classmethod
    def open(cls, location: str) -> Self:
        if not location or not (folder := Path(location).expanduser().absolute()).is_dir():
            raise UsageError(f"'{location}' is not a folder; give onnx:FOLDER, where the model and its {CARD} are")
        return cls(folder)

    @cached_property
    def id(self) -> str:
        """A model may keep its weights in files of their own, which exporters name after it."""
        others = (own for own in self.weights.parent.iterdir() if own.name.startswith(self.weights.stem))
        files = {self.weights, *(own for own in others if own.name.endswith("data") and own.is_file())}
        return hashlib.sha256(f"{sorted(map(sha256, files))} {self.recipe}".encode()).hexdigest()[:16]

    @property
    def label_files(self) -> dict[str, Path]:
        return {"en_us": self._labels} if self.species else {}

    def view_samples(self, audio: Floats) -> Floats:
        rate, heard = self._card.rate, resampling.resample(audio, SAMPLE_RATE, self._card.rate)
        size = round(self._card.view_s * rate)
        firsts = (min(round(start_s * rate), heard.shape[1] - size) for start_s, _ in self.views_s)
        return np.stack([heard[:, first : first + size] for first in firsts], 1).reshape(-1, size)

    def graph(self) -> Any:
        """One view's samples -> its embedding, and then its scores."""
        from bioprof_model.encoders.graphs import core, ops, ov

        card, samples = self._card, self._example.shape[1]
        try:
            model = core.read_model(self.weights)
            if len(model.inputs) != 1:
                raise self._unfit(f"it has {len(model.inputs)} inputs, and must take audio alone")
            (given,) = model.get_parameters()
            shape = [1] * (len(given.partial_shape) - 1) + [samples]
            if not given.partial_shape.compatible(ov.PartialShape(shape)):
                raise self._unfit(f"it takes {given.partial_shape}, and `rate` times `view_s` is {samples} samples")
            model.reshape(shape)
        except RuntimeError as error:
            reason = " ".join(line for line in str(error).splitlines() if "src/" not in line).strip()[:300]
            raise BioprofError(f"{self.weights} can't be run ({reason}); export or download it again") from error
        outputs = [self._output(model, "embedding"), *([self._output(model, "scores")] if self.species else [])]
        if self.species and (count := outputs[1].shape[1]) != self.species:
            raise self._unfit(f"it gives {count} scores, and {card.labels} has {self.species} lines")
        audio = ops.parameter([1, samples], np.float32)
        given.output(0).replace(ops.convert(ops.reshape(audio, shape, False), given.element_type).output(0))
        return ov.Model([ops.concat(outputs, 1)], [audio])

    def pool(self, parts: Floats) -> Floats:
        return super().pool(np.nan_to_num(parts[:, :, : parts.shape[2] - self.species], posinf=0, neginf=0))

    def logits(self, parts: Floats) -> Floats:
        """The model shows nothing within a view, so its peak is its plain logit. Silence may give it NaNs."""
        scores = parts[:, :, parts.shape[2] - self.species :]
        if self._card.scores_are == "probabilities":
            if scores.min() < -0.01 or scores.max() > 1.01:
                raise self._unfit("its scores aren't probabilities, as `scores_are` says")
            scores = logit(scores.clip(_LEAST_SCORE, 1 - _LEAST_SCORE))
        return np.stack([np.nan_to_num(scores, nan=-30).clip(-30, 30)] * 2, 1)

    def _output(self, model: Any, role: str) -> Any:
        """As [1, values] of float32."""
        from bioprof_model.encoders.graphs import ops

        wanted = getattr(self._card, role)
        if not (found := [own for n, own in enumerate(model.outputs) if wanted in (n, *own.names)]):
            names = ", ".join(f"{n} ({own.any_name})" for n, own in enumerate(model.outputs))
            raise self._unfit(f"`{role}` is {wanted!r}, and its outputs are {names}")
        shape = found[0].partial_shape
        if shape.is_dynamic or math.prod(shape.to_shape()) != max(shape.to_shape(), default=0):
            raise self._unfit(f"`{role}` must be one list of numbers, and that output has the shape {shape}")
        return ops.convert(ops.reshape(found[0].node.input_value(0), [1, -1], False), "f32").output(0)

    def _unfit(self, reason: str) -> UsageError:
        return UsageError(f"{self.weights} doesn't fit its {CARD}: {reason}; correct the card")


def _count_labels(file: Path) -> int:
    if not file.is_file():
        raise UsageError(f"{file} doesn't exist; list the model's classes in it, or name that list as `labels`")
    is_small = file.stat().st_size <= _MAX_LABEL_BYTES
    if not is_small or not 0 < (count := len(label_lines(file))) <= _MAX_CLASSES:
        raise UsageError(f"{file} must list from 1 to {_MAX_CLASSES} classes, one a line")
    return count
