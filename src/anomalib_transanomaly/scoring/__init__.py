"""From a prediction to a calibrated score: the cues, the post-processors, and the scorer that runs them."""

# Importing anomalib's models loads this plugin, and with it every module here. None may be half imported by then.
import anomalib.models  # noqa: F401
