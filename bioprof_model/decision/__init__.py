"""From what was heard to detections. `decide` is the one way there, for every caller."""

from bioprof_model.decision.decide import VERSION, Stretch, context_after, decide
from bioprof_model.decision.verdict import Detection, Unknown, Verdict

__all__ = ["VERSION", "Detection", "Stretch", "Unknown", "Verdict", "context_after", "decide"]
