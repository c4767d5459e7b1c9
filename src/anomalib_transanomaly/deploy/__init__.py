"""Scoring files and live sources with a trained model. With an OpenVINO export, nothing here imports torch."""

from .detector import Detector
from .events import Event
from .result import Result

__all__ = ["Detector", "Event", "Result"]
