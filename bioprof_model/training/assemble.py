"""Putting a trained rule together with the rest of a bundle."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio import profile
from bioprof_model.bundle import Bundle
from bioprof_model.examples import Examples
from bioprof_model.openset.gate import fit_gate
from bioprof_model.training import extras
from bioprof_model.training.clip import Clip
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import Fit, one_thread
from bioprof_model.training.precision import check_precisions


def assemble(
    fit: Fit,
    classes: list[str],
    clips: Sequence[Clip],
    plain: Examples,
    embedder: Embedder,
    ranges: Floats | None,
    training: dict[str, Any],
) -> Bundle:
    """`plain` are the unaltered examples of `clips`. The gate learns from the rule's, and from sounds of its own."""
    own = fit.memory[~fit.memory.varied | fit.memory.is_background]
    steady = own[profile.is_steady(own.profiles, slack_db=3)]
    heard = Examples.join([steady, extras.gate_sounds(embedder, clips, plain)])
    gate = one_thread(fit_gate)(heard.embeddings, heard.profiles, heard.is_background)
    calibration = np.percentile(fit.held_out.knownness[fit.held_out.known], np.arange(101))
    precision, checks = check_precisions(embedder, clips, fit, ranges)
    encoder, by_view = embedder.encoder, training["method"] != "paper"
    training = training | {"bioprof": version("bioprof"), "precisions": checks}
    parts = fit.rule, gate, fit.memory, calibration, ranges, training, by_view, precision
    return Bundle(tuple(classes), encoder.spec, encoder.id, *parts)


def with_outliers(examples: Examples, embedder: Embedder) -> Examples:
    return Examples.join([examples, extras.made_up_outliers(embedder)]) if examples.known.all() else examples
