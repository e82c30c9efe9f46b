"""The whole open-set rule: cues, their fusion and the threshold."""

from dataclasses import dataclass

from bioprof_model.arrays import Floats, Ints
from bioprof_model.openset.cues import CueScorer
from bioprof_model.openset.fusion import Fusion, fit_fusion
from bioprof_model.openset.metrics import Scored
from bioprof_model.openset.threshold import choose_threshold


@dataclass(frozen=True)
class Rule:
    judge: CueScorer
    cues: tuple[str, ...]
    fusion: Fusion
    threshold: float

    def __call__(self, embeddings: Floats) -> tuple[Floats, Ints]:
        """Each row's knownness and nearest class."""
        cues, predicted = self.judge(embeddings, self.cues)
        return self.fusion(cues), predicted


def calibrate(cues: Floats, predicted: Ints, labels: Ints) -> tuple[Fusion, float, Scored]:
    """Fit the fusion and threshold to held-out rows, and score those."""
    fusion = fit_fusion(cues, labels >= 0)
    scored = Scored(fusion(cues), predicted, labels)
    return fusion, choose_threshold(scored), scored
