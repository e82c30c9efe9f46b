"""Array types, and the few helpers that let one function serve NumPy on a CPU and PyTorch on a GPU."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Samples: TypeAlias = NDArray[Any]
"""Audio: floats in [-1, 1], or 16-bit PCM."""
Bools: TypeAlias = NDArray[np.bool_]
Tensor: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""


def namespace(x: Tensor) -> Any:
    """The module whose functions work on `x`."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


_on_device: dict[tuple[int, Any], tuple[Floats, Tensor]] = {}


def on_device_of(constant: Floats, x: Tensor) -> Tensor:
    """A long-lived constant, copied once to wherever `x` lives."""
    if isinstance(x, np.ndarray):
        return constant
    key = (id(constant), x.device)
    if key not in _on_device:
        _on_device[key] = constant, namespace(x).tensor(constant, device=x.device)
    return _on_device[key][1]


def sort(x: Tensor) -> Tensor:
    """Along the last axis."""
    return np.sort(x) if isinstance(x, np.ndarray) else x.sort().values


def pick(x: Tensor, places: Tensor) -> Tensor:
    """One value along the last axis, at `places`, which has as many axes as `x`."""
    return (np.take_along_axis(x, places, -1) if isinstance(x, np.ndarray) else x.take_along_dim(places, -1))[..., 0]


def unit(x: Floats) -> Floats:
    """Scale the last axis to length 1."""
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def logsumexp(x: Floats) -> Floats:
    """Over the last axis. SciPy's takes ten times as long on a training batch."""
    top = x.max(-1)
    return top + np.log(np.exp(x - top[..., None]).sum(-1))


def signed_root(x: Floats) -> Floats:
    """Square roots tame an embedding's rare large values."""
    return np.copysign(np.sqrt(np.abs(x)), x)


def sigmoid(logits: Tensor) -> Tensor:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(shares: Tensor) -> Tensor:
    return np.log(shares / (1 - shares))


def times(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix` as one product. NumPy would make one for each window."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])
