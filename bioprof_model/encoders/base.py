"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bioprof_model.audio import WINDOW_S, WINDOW_SAMPLES
from bioprof_model.audio.windows import Window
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

    def graph(self) -> Any:
        """The network as an OpenVINO model, for the features that `run` gives it."""
        from bioprof_model.encoders.graphs import from_torch

        return from_torch(self.network(), self._example)

    @property
    def _example(self) -> Floats:
        return np.ascontiguousarray(self.features(np.zeros((1, WINDOW_SAMPLES), np.float32)))

    def stand_ins(self, window: Window) -> list[int] | None:
        """If some of this window's views needn't be heard: for each view, the one whose result it takes."""
        return None

    def run(self, network: Callable[[Floats], Floats], audio: Floats, stand_ins: list[int] | None = None) -> Floats:
        """One window's [samples] -> [parts, values], through the compiled `graph`."""
        return network(self.features(audio[None]))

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


class ViewByViewEncoder(Encoder):
    """One that hears each view by itself, so that a CPU can leave out those which hold nothing new."""

    @abstractmethod
    def view_samples(self, audio: Tensor) -> Tensor:
        """[windows, samples] at 32 kHz -> [windows * views, samples] at the network's own rate."""

    def view_features(self, samples: Tensor) -> Tensor:
        return samples

    def features(self, audio: Tensor) -> Tensor:
        return self.view_features(self.view_samples(audio))

    def stand_ins(self, window: Window) -> list[int] | None:
        """A recording's tail comes with the audio before it. A view that lies wholly in that has been heard already."""
        first = sum(end_s <= window.lead_s for _, end_s in self.views_s[:-1])
        return [max(first, view) for view in range(len(self.views_s))] if first else None

    def run(self, network: Callable[[Floats], Floats], audio: Floats, stand_ins: list[int] | None = None) -> Floats:
        samples, wanted = self.view_samples(audio[None]), stand_ins or range(len(self.views_s))
        heard = {view: network(self.view_features(samples[view : view + 1])) for view in set(wanted)}
        return np.concatenate([heard[view] for view in wanted])

    @property
    def _example(self) -> Floats:
        return super()._example[:1]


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
