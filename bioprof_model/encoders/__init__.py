"""Frozen encoders. A new kind needs a subclass of `Encoder`, and its place in `KINDS`."""

from bioprof_model.encoders.base import Encoder
from bioprof_model.encoders.birdmae import BirdMAE
from bioprof_model.encoders.birdnet import BirdNET
from bioprof_model.encoders.onnx import OnnxModel
from bioprof_model.encoders.whisper import Whisper
from bioprof_model.errors import UsageError

__all__ = ["KINDS", "BirdMAE", "BirdNET", "Encoder", "may_name_species", "open_encoder"]

KINDS: dict[str, type[Encoder]] = {own.kind: own for own in (BirdMAE, BirdNET, OnnxModel, Whisper)}


def open_encoder(spec: str) -> Encoder:
    """`KIND`, or `KIND:PATH_OR_HUB_ID`."""
    kind, _, location = spec.partition(":")
    if kind not in KINDS:
        raise UsageError(f"'{spec}' is not an encoder; use one of {', '.join(KINDS)}, alone or as KIND:FOLDER")
    return KINDS[kind].open(location)


def may_name_species(spec: str | None) -> bool:
    """Told by its kind alone, so that nothing has to be fetched."""
    return bool(spec and (kind := KINDS.get(spec.partition(":")[0])) and kind.may_name_species)
