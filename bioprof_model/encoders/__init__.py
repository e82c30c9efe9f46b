"""Frozen encoders, and the runtimes that run them."""

from pathlib import Path

from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.birdmae import BirdMAE
from bioprof_model.encoders.birdnet import BirdNET
from bioprof_model.encoders.birdnet_files import audio_model
from bioprof_model.encoders.weights import locate
from bioprof_model.encoders.whisper import Whisper
from bioprof_model.errors import UsageError

__all__ = ["BirdMAE", "BirdNET", "Encoder", "open_encoder"]

_HUB_MODELS: dict[str, tuple[type[Encoder], str]] = {
    "birdmae": (BirdMAE, "DBD-research-group/Bird-MAE-Base"),
    "whisper": (Whisper, "openai/whisper-tiny"),
}
_REVISIONS = {
    "DBD-research-group/Bird-MAE-Base": "6cc416d1a7ae2af29b6b866499b3b047a8f01304",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
}


def open_encoder(spec: str) -> Encoder:
    """`birdmae`, `birdnet`, `whisper`, or `KIND:PATH_OR_HUB_ID`."""
    kind, _, location = spec.partition(":")
    if kind == "birdnet":
        return BirdNET(f"birdnet:{Path(location).expanduser().absolute()}" if location else kind, audio_model(location))
    if kind not in _HUB_MODELS:
        raise UsageError(f"'{spec}' is not an encoder; use birdmae, birdnet or whisper, alone or as KIND:FOLDER")
    encoder, default = _HUB_MODELS[kind]
    location = location or default
    folder = locate(kind, location, _REVISIONS.get(location))
    is_local = Path(location).expanduser().is_dir()
    return encoder(f"{kind}:{folder.absolute() if is_local else location}", folder / "model.safetensors")
