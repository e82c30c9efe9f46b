"""Putting a trained rule together with the rest of a bundle."""

from importlib.metadata import version
from typing import Any

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import profile
from bioprof_model.bundle import Bundle
from bioprof_model.encoders import Encoder
from bioprof_model.examples import Examples
from bioprof_model.openset.gate import fit_gate
from bioprof_model.openset.metrics import evaluate
from bioprof_model.training import extras
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import Fit, one_thread


@one_thread
def assemble(
    fit: Fit, classes: list[str], sounds: Examples, encoder: Encoder, ranges: Floats | None, training: dict[str, Any]
) -> Bundle:
    """`sounds` are the gate's own examples; it learns from those and the rule's unaltered ones."""
    own = fit.memory[~fit.memory.varied | fit.memory.is_background]
    heard = Examples.join([own[profile.is_steady(own.profiles, slack_db=3)], sounds])
    gate = fit_gate(heard.embeddings, heard.profiles, heard.is_background)
    calibration = np.percentile(fit.held_out.knownness[fit.held_out.known], np.arange(101))
    metrics = {name: round(value, 4) for name, value in evaluate(fit.held_out, fit.rule.threshold).items()}
    training = training | {"bioprof": version("bioprof"), "validation": metrics}
    return Bundle(tuple(classes), encoder.spec, encoder.id, fit.rule, gate, fit.memory, calibration, ranges, training)


def with_outliers(examples: Examples, embedder: Embedder) -> Examples:
    return Examples.join([examples, extras.made_up_outliers(embedder)]) if examples.known.all() else examples
