"""Scoring files and live sources with a trained model. With an OpenVINO export, nothing here imports torch."""

from .detector import Detector, check_not_lost
from .options import Options
from .result import Event, Result

__all__ = ["Detector", "Event", "Options", "Result", "check_not_lost"]
