"""From labelled windows to a checked bundle."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from bioprof_model.bundle import Bundle
from bioprof_model.errors import BioprofError
from bioprof_model.examples import MADE_UP, Labelled
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.openset.gate import Gate
from bioprof_model.openset.metrics import Scored
from bioprof_model.support.arrays import Floats
from bioprof_model.training import SEED
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import LabelledFile
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.methods.folds import Folds
from bioprof_model.training.methods.paper import PaperFit
from bioprof_model.training.methods.precision import check_precisions
from bioprof_model.training.methods.robust import MIN_WINDOWS, Fit, fit_robust
from bioprof_model.training.reports.decided import decided

_CHECKED_WINDOWS = 2000

log = logging.getLogger(__name__)


def species_of(labels: Sequence[str], model: Model) -> dict[str, int]:
    """Each label's number among the encoder's own species, or -1."""
    numbers = {label: model.species_called(label) for label in labels}
    return {label: n if n >= 0 and model.names and model.names.is_species[n] else -1 for label, n in numbers.items()}


def respelt(
    files: Sequence[LabelledFile], model: Model, classes: Sequence[str], quietly: bool = False
) -> list[LabelledFile]:
    """With one spelling for each label and species: that of `classes`, or else the first."""
    labels = [*classes, *sorted({mark.label for file in files for mark in file.marks} - {""})]
    first: dict[str | int, str] = {}
    spelling = {"": ""}
    for label, number in species_of(labels, model).items():
        spelling[label] = first.setdefault(label.casefold(), first.setdefault(number, label) if number >= 0 else label)
        if spelling[label] != label and not quietly:
            log.info("'%s' is taken as '%s'.", label, spelling[label])
    return [replace(file, marks=tuple(replace(own, label=spelling[own.label]) for own in file.marks)) for file in files]


def choose_classes(windows: Labelled, labels: Sequence[str], model: Model) -> tuple[list[str], dict[str, int]]:
    """Those of `labels` that can be learnt, and the number of windows of each that has too few."""
    counts = dict(zip(labels, windows[~windows.varied].holds(labels).sum(0).tolist(), strict=True))
    species = species_of(labels, model)
    rare = {label: n for label, n in counts.items() if n < MIN_WINDOWS and species[label] < 0 and label != BACKGROUND}
    return sorted(set(labels) - set(rare)), rare


def train_detectors(
    windows: Labelled, classes: Sequence[str], model: Model, seed: int = SEED, folds: Folds | None = None
) -> tuple[Bundle, Fit]:
    """`model` gives the encoder and its species' names."""
    species, encoder = np.array(list(species_of(classes, model).values())), model.encoder
    fit = fit_robust(windows, classes, species, encoder, seed, folds)
    scores = fit.held_out[fit.truth & (np.array(classes) != BACKGROUND)].clip(min=-20)
    percentiles = np.percentile(scores if len(scores) else 0, np.arange(101))
    names = [model.names.scientific[number] if model.names and number >= 0 else None for number in species]
    made_up = fit.memory.holds([MADE_UP])[:, 0] | (fit.memory.varied & ~fit.memory.holds(fit.memory.labels).any(1))
    training = {"method": "robust", "seed": seed, "bioprof": version("bioprof")}
    parts = fit.detectors, fit.gate, fit.memory[~made_up], percentiles, None, training, "16-bit", names
    return Bundle(tuple(classes), encoder.spec, encoder.id, *parts), fit  # type: ignore[arg-type]


def paper_bundle(fit: PaperFit, classes: Sequence[str], gate: Gate, model: Model, seed: int) -> Bundle:
    percentiles = np.percentile(fit.held_out.knownness[fit.held_out.known], np.arange(101))
    training = {"method": "paper", "seed": seed, "bioprof": version("bioprof")}
    encoder = model.encoder
    return Bundle(tuple(classes), encoder.spec, encoder.id, fit.rule, gate, fit.memory, percentiles, None, training)


def with_precision(
    bundle: Bundle, margins: Scored, embedder: Embedder, clips: Sequence[Clip], ranges: Floats | None, **facts: Any
) -> Bundle:
    """`facts` are added to what it says of its training."""
    precision, checks = check_precisions(embedder, clips, bundle.rule, margins, ranges)
    return replace(
        bundle, ranges=ranges, precision=precision, training=bundle.training | facts | {"precisions": checks}
    )


def check_on_own_audio(bundle: Bundle, windows: Labelled, model: Model) -> None:
    """Refuse a bundle that can't even tell apart the windows that it was trained on."""
    rows = np.flatnonzero(~windows.varied)
    own = decided(windows[rows[:: 1 + len(rows) // _CHECKED_WINDOWS]], replace(model, bundle=bundle), bundle.labels)
    named = (np.array(bundle.labels) != BACKGROUND) & own.present.any(0)
    found, false = (
        (own.detected & side).sum(0)[named] / side.sum(0)[named].clip(min=1) for side in (own.present, own.absent)
    )
    if named.any() and found.mean() < false.mean() + 0.2:
        raise BioprofError(
            f"the new bundle fails on its own training audio, so it wasn't saved: it detects a class in "
            f"{found.mean():.0%} of the windows that hold it, and in {false.mean():.0%} of the others; "
            "check that the labels fit the audio"
        )
