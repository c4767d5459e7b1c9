"""TransAnomaly for anomalib: video anomaly detection by predicting each next frame."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data import DemoScene, VideoFile, VideoFolder
    from .deploy import Detector
    from .lightning_model import TransAnomaly
    from .post_processor import MotionPostProcessor, PSNRPostProcessor, SlidingWindowPostProcessor

__all__ = [
    "DemoScene",
    "Detector",
    "MotionPostProcessor",
    "PSNRPostProcessor",
    "SlidingWindowPostProcessor",
    "TransAnomaly",
    "VideoFile",
    "VideoFolder",
]

# Imported on first use, so that scoring with an export never imports torch.
_MODULES = {
    "DemoScene": ".data",
    "Detector": ".deploy",
    "MotionPostProcessor": ".post_processor",
    "PSNRPostProcessor": ".post_processor",
    "SlidingWindowPostProcessor": ".post_processor",
    "TransAnomaly": ".lightning_model",
    "VideoFile": ".data",
    "VideoFolder": ".data",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
