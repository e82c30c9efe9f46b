"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bioprof_model.audio import WINDOW_S
from bioprof_model.encoders.weights import locate, sha256
from bioprof_model.errors import UsageError
from bioprof_model.support.arrays import Floats, Tensor

if TYPE_CHECKING:
    import torch


class Encoder(ABC):
    """A frozen network with its front end. Creating one is cheap: the network is built only when asked for."""

    kind: ClassVar[str]
    """Its name in `--encoder`."""
    title: str
    terms: ClassVar[str] = ""
    """What its users must be told."""
    recipe: str
    """Names the front end, views and pooling. Change it whenever a change would alter embeddings."""
    views_s: tuple[tuple[float, float], ...] = ((0, 5), (3, 8))
    """Where each view begins and ends in its window."""
    loop_s: ClassVar[float] = WINDOW_S
    """At most this much of a short recording's end is repeated to fill its window."""
    whole_is_mean: ClassVar[bool] = True
    """Whether a window's embedding is the mean of its views', and so need not be stored."""
    may_name_species: ClassVar[bool] = False
    """Whether an encoder of this kind may have a classifier of its own."""
    species = 0
    """The number of that classifier's classes."""
    range_model_at = ""
    """Where the BirdNET is whose range model serves these species, as in `birdnet:FOLDER`, unless this is it."""
    runs_on_cuda: ClassVar[bool] = True
    quantises: ClassVar[bool] = False
    """Whether 8-bit arithmetic is worth trying."""

    def __init__(self, spec: str, weights: Path) -> None:
        self.spec, self.weights = spec, weights

    @classmethod
    @abstractmethod
    def open(cls, location: str) -> Self:
        """`location` is what follows the colon in `--encoder`, and may be empty."""

    @property
    def label_files(self) -> dict[str, Path]:
        """By language: the file that names its classifier's classes."""
        return {}

    @cached_property
    def id(self) -> str:
        """Embeddings can be compared only if they share this."""
        return hashlib.sha256(f"{sha256(self.weights)} {self.recipe}".encode()).hexdigest()[:16]

    @abstractmethod
    def features(self, audio: Tensor) -> Tensor:
        """[windows, samples] at 32 kHz -> the network's input."""

    def network(self) -> "torch.nn.Module":
        """The network in float32: features -> [windows * parts, dimensions]."""
        raise NotImplementedError

    def graph(self, example: Floats) -> Any:
        """The network as an OpenVINO model, for features shaped like `example`."""
        from bioprof_model.encoders.graphs import from_torch

        return from_torch(self.network(), example)

    def run(self, network: Callable[[Floats], Floats], features: Floats) -> Floats:
        """Put one window's features through the compiled `graph`."""
        return network(features)

    def pool(self, parts: Floats) -> Floats:
        """[windows, parts, dimensions] -> [windows, 1 + views, dimensions]: the window's embedding, then its views'."""
        return np.concatenate([parts.mean(1, keepdims=True), parts], axis=1)

    def logits(self, parts: Floats) -> Floats:
        """-> [windows, 2, views, species] from the encoder's own classifier: at each view's peak, then over all of it.

        An encoder without a classifier has no species.
        """
        return np.zeros((len(parts), 2, len(self.views_s), 0), np.float32)

    @property
    def classifier(self) -> tuple[Floats, Floats] | None:
        """The weights [species, dimensions] and biases that give its plain logits, if those are known."""
        return None


class HubEncoder(Encoder):
    """One whose weights are on the Hugging Face hub, or in a folder of the same layout."""

    hub_id: ClassVar[str]
    revision: ClassVar[str]

    @classmethod
    def open(cls, location: str) -> Self:
        location = location or cls.hub_id
        folder = locate(cls.kind, location, cls.revision if location == cls.hub_id else None)
        is_local = Path(location).expanduser().is_dir()
        return cls(f"{cls.kind}:{folder.absolute() if is_local else location}", folder / "model.safetensors")


def label_lines(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from error
