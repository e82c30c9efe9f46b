"""Scoring a model on annotated recordings."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bioprof_model.errors import BioprofError
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.runtimes.base import Device
from bioprof_model.species.expected import Expected
from bioprof_model.support.files import printable
from bioprof_model.training.assemble import respelt
from bioprof_model.training.data.corpus import Corpus
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.data.labelling import windows_of
from bioprof_model.training.reports.decided import decided_by_file
from bioprof_model.training.reports.page import write_page
from bioprof_model.training.reports.scores import Scores
from bioprof_model.training.reports.tables import write_scores


def evaluate(
    corpus: Corpus,
    model: Model,
    expected: Callable[[Path], Expected | None],
    device: Device,
    wanted: float,
    by_file: bool,
) -> tuple[Scores, list[str]]:
    """The scores of the bundle's classes and of the annotated species; and the labels that the model can't name."""
    trained = list(model.bundle.labels if model.bundle else ())
    labels = sorted({mark.label for file in corpus.files for mark in file.marks} - {"", BACKGROUND})
    numbers = {model.species_called(label) for label in labels if model.ranges and not model.classes_called(label)}
    species = {model.names.labels[number]: number for number in sorted(numbers - {-1}) if model.names}
    species = {label: species[label] for label in sorted(species) if label}
    classes, files = [*trained, *species], respelt(corpus.files, model, [*trained, *species], quietly=True)
    if not set(classes) - {BACKGROUND}:
        raise BioprofError(
            f"{model.encoder.title} has none of these labels, such as '{''.join(labels[:1])}'; use species' names"
        )
    parts = windows_of(Embedder(model.encoder, device), files)
    decisions = decided_by_file(parts, model, classes, [expected(file.path) for file in files])
    thresholds = np.append(model.class_thresholds if trained else [], model.species_thresholds[list(species.values())])
    scores = Scores.of(decisions, thresholds, wanted)
    if by_file:
        scores = replace(scores, classes=Scores.of(decisions.by_file(), thresholds, wanted).classes)
    return scores, sorted(
        {mark.label for file in files for mark in file.marks if mark.known} - {"", BACKGROUND, *classes}
    )


def write_evaluation(folder: Path, scores: Scores, model: Model, data: Path, corpus: Corpus, unit: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_scores(folder, scores)
    facts = {
        "Model": model.id + f", with the species of {model.encoder.title}" * bool(model.bundle and model.ranges),
        "Audio": f"{scores.hours:.2f} hours in {len(corpus.files)} files of {printable(data)}",
        "Unit": f"one class in one {unit}",
    }
    write_page(folder / "report.html", facts, scores, account=corpus.account())
