"""BioPROF as published: whole windows, one label each, and a calibrated rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from bioprof_model.decision.views import Views
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.openset.cues import PAPER_CUES, CueScorer
from bioprof_model.openset.head import Recipe, train
from bioprof_model.openset.metrics import Scored
from bioprof_model.openset.rule import Rule, calibrate
from bioprof_model.support.arrays import Bools, Ints
from bioprof_model.training import one_thread
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.data.labelling import pauses

PAPER = Recipe()


@dataclass(frozen=True)
class PaperFit:
    rule: Rule
    memory: Examples
    rows: Ints
    """The examples that were held out for calibration."""
    held_out: Scored
    """Their scores."""


def examples_of(embedder: Embedder, clips: Sequence[Clip], title: str = "embedding") -> Examples:
    """Every window but the pauses."""
    parts = []
    for place, (clip, key) in enumerate(zip(clips, embedder.hear(clips, title), strict=True)):
        for heard, exact in embedder.cache.heard(key):
            records, calling = heard.records, Views(heard, embedder.encoder).stands_out
            kept = ~pauses(records["profile"]) | (clip.known and clip.label == BACKGROUND)
            columns = exact, records["profile"], np.full(len(heard), place), records["offset_s"], calling
            parts.append([column[kept] for column in columns])
    embeddings, profiles, owners, offsets_s, calling = map(np.concatenate, zip(*parts, strict=True))
    names, known, recordings = (
        np.array([getattr(own, name) for own in clips])[owners] for name in ("label", "known", "recording")
    )
    return Examples(embeddings, profiles, names, known, recordings, owners < 0, owners, offsets_s, calling)


def paper_shortfall(splits: NDArray[np.str_]) -> str | None:
    """Why the published splits can't be trained on, if they can't."""
    if "oe" not in splits or "val_unknown" not in splits:
        return "--method paper needs a label with at least 3 clips in unknown/; add some, or use --method robust"
    if "val_known" not in splits:
        return "--method paper needs a known class with at least 6 clips; add some, or use --method robust"
    return None


@one_thread
def fit_paper(
    examples: Examples, classes: list[str], splits: NDArray[np.str_], seed: int, recipe: Recipe = PAPER
) -> PaperFit:
    """As published. `splits` names each row's."""
    rng, labels, z = np.random.default_rng(seed), examples.labels(classes), examples.embeddings
    taught, checked = splits == "train_known", splits == "val_known"
    exposed = (splits == "oe") & (recipe.outlier_energy + recipe.outlier_uniform + recipe.outlier_distance > 0)
    checked_z, checked_labels = z[checked], labels[checked]
    head = train(
        z[taught],
        labels[taught],
        z[exposed],
        recipe,
        rng,
        merit=lambda head: float((head.logits(checked_z).argmax(1) == checked_labels).mean()),
        track=partial(tqdm, desc="training as published", leave=False, mininterval=1),
    )
    cue_scorer, rows = CueScorer(head), np.flatnonzero(checked | (splits == "val_unknown"))
    fusion, threshold, scored = calibrate(*cue_scorer(z[rows], PAPER_CUES), labels[rows])
    memory = _remember(examples, taught | (splits == "oe"), rng)
    return PaperFit(Rule(cue_scorer, PAPER_CUES, fusion, threshold), memory, rows, scored)


def _remember(examples: Examples, rows: Bools, rng: np.random.Generator) -> Examples:
    """A capped sample of `rows`, as it will be after saving and loading."""
    light = replace(examples, embeddings=examples.embeddings[:, :0])[rows]
    limit = int(np.clip(60 * len(np.unique(light.names)), 2_000, 8_000))
    return Examples.unpack(*examples[np.flatnonzero(rows)[light.sample(limit, rng)]].pack())
