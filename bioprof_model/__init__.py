"""Audio in, verdict out. `Scorer` is the Python API; see docs/python-api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bioprof_model.errors import AudioError, BioprofError, UsageError

if TYPE_CHECKING:
    from bioprof_model.bundle import Bundle
    from bioprof_model.decision import Detection, Unknown, Verdict
    from bioprof_model.scorer import Scorer

__all__ = ["AudioError", "BioprofError", "Bundle", "Detection", "Scorer", "Unknown", "UsageError", "Verdict"]

_HOMES = {"Bundle": "bundle", "Scorer": "scorer"} | dict.fromkeys(("Detection", "Unknown", "Verdict"), "decision")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` doesn't wait for NumPy."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
