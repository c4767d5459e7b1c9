"""The pace head's output."""

from torch import Tensor

from anomalib_transanomaly.scoring.comparison import Comparison

from .base import Cue

_MAX_LOGIT = 8.0  # on an easy scene the logits grow without bound, and would drown the other cues


class PaceCue(Cue):
    """How much each place looks like normal video played too fast."""

    name = "pace"
    weight = 0.3  # dB for each logit
    fragile = True

    def forward(self, comparison: Comparison) -> Tensor | None:
        """Return the logits, if the model has a pace head."""
        if comparison.pace is None:
            return None
        return comparison.window_means(comparison.pace).clamp(-_MAX_LOGIT, _MAX_LOGIT)
