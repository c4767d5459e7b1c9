"""TransAnomaly for anomalib: video anomaly detection by predicting each next frame."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data import DemoScene as DemoScene
    from .data import VideoFile as VideoFile
    from .data import VideoFolder as VideoFolder
    from .lightning_model import TransAnomaly as TransAnomaly
    from .runtime import Detector as Detector
    from .scoring.comparison import Comparison as Comparison
    from .scoring.cues import Cue as Cue
    from .scoring.cues import DisturbanceCue as DisturbanceCue
    from .scoring.cues import ErrorCue as ErrorCue
    from .scoring.cues import PaceCue as PaceCue
    from .scoring.cues import SpeedCue as SpeedCue
    from .scoring.cues import VelocityCue as VelocityCue
    from .scoring.motion import MotionPostProcessor as MotionPostProcessor
    from .scoring.post_processor import CalibratedPostProcessor as CalibratedPostProcessor
    from .scoring.psnr import PSNRPostProcessor as PSNRPostProcessor
    from .scoring.psnr import SlidingWindowPostProcessor as SlidingWindowPostProcessor

# Imported on first use, so that scoring with an export never imports torch.
_MODULES = {
    "CalibratedPostProcessor": ".scoring.post_processor",
    "Comparison": ".scoring.comparison",
    "Cue": ".scoring.cues",
    "DemoScene": ".data",
    "Detector": ".runtime",
    "DisturbanceCue": ".scoring.cues",
    "ErrorCue": ".scoring.cues",
    "MotionPostProcessor": ".scoring.motion",
    "PSNRPostProcessor": ".scoring.psnr",
    "PaceCue": ".scoring.cues",
    "SlidingWindowPostProcessor": ".scoring.psnr",
    "SpeedCue": ".scoring.cues",
    "TransAnomaly": ".lightning_model",
    "VelocityCue": ".scoring.cues",
    "VideoFile": ".data",
    "VideoFolder": ".data",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
