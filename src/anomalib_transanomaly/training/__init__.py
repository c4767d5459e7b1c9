"""What the Engine needs besides the model: the schedule, calibration, metrics and pictures."""

import anomalib.models  # noqa: F401 (first, as in scoring/)
