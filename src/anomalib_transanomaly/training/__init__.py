"""What the Engine needs besides the model: the schedule, calibration, metrics and pictures."""
