"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bioprof_model.audio import WINDOW_S
from bioprof_model.encoders.weights import sha256
from bioprof_model.support.arrays import Floats, Tensor

if TYPE_CHECKING:
    import torch


class Encoder(ABC):
    """A frozen network with its front end. Creating one is cheap: the network is built only when asked for."""

    recipe: ClassVar[str]
    """Names the front end, views and pooling. Change it whenever a change would alter embeddings."""
    views_s: ClassVar[tuple[tuple[float, float], ...]] = ((0, 5), (3, 8))
    """Where each view begins and ends in its window."""
    loop_s: ClassVar[float] = WINDOW_S
    """At most this much of a short recording's end is repeated to fill its window."""
    whole_is_mean: ClassVar[bool] = True
    """Whether a window's embedding is the mean of its views', and so need not be stored."""
    species: ClassVar[int] = 0
    """The classes of its own classifier, if it has one."""
    runs_on_cuda: ClassVar[bool] = True
    quantises: ClassVar[bool] = False
    """Whether 8-bit arithmetic is worth trying."""

    def __init__(self, spec: str, weights: Path) -> None:
        self.spec, self.weights = spec, weights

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

    def pool(self, parts: Floats) -> Floats:
        """[windows, parts, dimensions] -> [windows, 1 + views, dimensions]: the window's embedding, then its views'."""
        return np.concatenate([parts.mean(1, keepdims=True), parts], axis=1)

    def logits(self, parts: Floats) -> Floats:
        """-> [windows, 2, views, species] from the encoder's own classifier: at each view's peak, then over all of it.

        An encoder without a classifier has no species.
        """
        return np.zeros((len(parts), 2, len(self.views_s), 0), np.float32)

    @property
    def classifier(self) -> tuple[Floats, Floats]:
        """The weights [species, dimensions] and biases that give its plain logits, if it has any species."""
        raise NotImplementedError
