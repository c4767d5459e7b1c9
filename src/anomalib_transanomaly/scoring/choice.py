"""Which post-processor a model gets: the user's own, a checkpoint's, or the one that ``scoring`` names."""

from typing import Any

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.settings import Settings

from .motion import MotionPostProcessor
from .parts import describe, rebuild
from .post_processor import CalibratedPostProcessor
from .psnr import PSNRPostProcessor, SlidingWindowPostProcessor

_BY_NAME = {kind.scoring: kind for kind in (PSNRPostProcessor, SlidingWindowPostProcessor, MotionPostProcessor)}


def choose_post_processor(
    settings: Settings, own: CalibratedPostProcessor | None = None, saved: dict[str, Any] | None = None
) -> CalibratedPostProcessor:
    """Return an uncalibrated post-processor that follows the settings."""
    if own is None and saved is None and settings.scoring not in _BY_NAME:
        raise UsageError(f"--model.scoring is {settings.scoring}; must be one of {', '.join(_BY_NAME)}")
    chosen: CalibratedPostProcessor = own or (rebuild(saved) if saved else _BY_NAME[settings.scoring]())
    if chosen.scoring != settings.scoring:
        raise UsageError(
            f"--model.scoring is {settings.scoring}, but the post-processor is a {type(chosen).__name__}; give only one"
        )
    for name in chosen.settings().keys() - {"scoring"}:
        setattr(chosen, name, getattr(settings, name))
    describe(chosen)  # refuses now what a checkpoint could not keep
    chosen.calibrated_at.fill_(-1)
    return chosen


def gives_same_raw_scores(post_processor: CalibratedPostProcessor, saved: dict[str, Any], settings: Settings) -> bool:
    """Tell whether a calibration, saved with this description and these settings, holds for a post-processor."""
    current, own = describe(post_processor), post_processor.settings()

    def identity(description: Any) -> object:
        if isinstance(description, dict):
            return {key: identity(each) for key, each in description.items() if key != "module" and key not in own}
        return list(map(identity, description)) if isinstance(description, list | tuple) else description

    same_settings = all(getattr(settings, name) == value for name, value in own.items() if name != "false_alarm_rate")
    return same_settings and identity(current) == identity(saved)
