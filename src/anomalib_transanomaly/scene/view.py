"""What a camera's picture is like when it can be trusted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import cv2
import numpy as np

from .arrays import Floats
from .looks import Look, log_light, shrunk

Fault = Literal["blank", "frozen", "blurred", "moved", "dark"]
"""``dark`` is a blank picture in which some things still show, as when the lights go out."""

OUTLINE_SIZE = 64
FAULT_LOOKS = 3  # in a row: an infrared switch or a bird before the lens is over sooner
_BLANK, _BLURRED = 0.2, 0.45  # of the usual contrast, and of the usual sharpness
_DARK, _GLIMMER = 0.2, 0.08  # of the usual brightness, and of the usual contrast
_LOST = 0.35  # of the usual match: dusk, snow or a crowd leave more of the outlines than this
_SHIFTED, _LEAST_SHIFT = 0.75, 0.03  # under this share of the usual match, a shift by this share of the side is sought
_LEAST_USUAL_MATCH = 0.5  # a view without fixed outlines, such as open water, cannot be told from another
_FAINT = 0.02  # of log light: a weaker edge is noise
_ALIKE = (0.5, 0.5, 0.3)  # in the logarithms of brightness, contrast and sharpness
_FROZEN = 0.1  # of the least flicker in normal video
_FROZEN_LEVELS = 2  # a codec still changes a frozen picture by this much


class Impression(NamedTuple):
    """How one look compares with the known views.

    Attributes:
        brightness: The mean grey level.
        contrast: The strength of middle-sized detail.
        sharpness: That of fine detail, over the contrast.
        match: The correlation of its outlines with those of the nearest view.
    """

    brightness: float
    contrast: float
    sharpness: float
    match: float


def outlines(look: Look) -> Floats:
    """Return a look's detail as a unit vector, evened out so that every area counts alike in any light."""
    light = shrunk(log_light(look), OUTLINE_SIZE)
    detail = light - cv2.blur(light, (7, 7))
    detail /= cv2.blur(np.abs(detail), (9, 9)) + _FAINT
    return detail.ravel() / (np.linalg.norm(detail) + np.float32(1e-6))


def impression(look: Look, views: Floats) -> Impression:
    """Measure a look, given the ``outlines`` (K, P) of the known views."""
    grey = look.astype(np.float32)
    soft = cv2.GaussianBlur(grey, (5, 5), 0)
    fine, contrast = (cv2.meanStdDev(band)[1].item() + 0.1 for band in (grey - soft, soft - cv2.blur(soft, (15, 15))))
    return Impression(cv2.mean(look)[0] + 4, contrast, fine / contrast, float((views @ outlines(look)).max()))


def flicker(earlier: Look, later: Look) -> float:
    """Return the share of pixels that changed at all, in the calmer parts of the picture: the sensor's noise."""
    shares = shrunk((earlier != later).astype(np.float32), 4)
    return float(np.sort(shares, axis=None)[4])


@dataclass(frozen=True, eq=False)
class View:
    """What a camera normally shows.

    Attributes:
        views: The ``outlines`` (K, P) of its different lights and states, in half precision.
        usual: The ``Impression`` of most new normal video.
        exceptions: Impressions (N, 4) that look like faults but were normal, such as of a dark room.
        least_flicker: Between looks in normal video. At 0, a picture at rest is normal.
    """

    views: np.ndarray
    usual: Floats
    exceptions: Floats
    least_flicker: float

    @cached_property
    def outlines(self) -> Floats:
        """The views, ready for use."""
        return self.views.astype(np.float32)

    def fault(self, look: Look, seen: Impression | None = None) -> Fault | None:
        """Say what is wrong with a look, taken alone."""
        seen = seen or impression(look, self.outlines)
        fault = self._fault(look, seen)
        return None if fault is None or is_among(seen, self.exceptions) else fault

    def is_frozen(self, earlier: Look, later: Look) -> bool:
        """Tell whether two looks are more alike than this camera's noise allows."""
        if not self.least_flicker or cv2.norm(earlier, later, cv2.NORM_INF) > _FROZEN_LEVELS:
            return False
        return flicker(earlier, later) < _FROZEN * self.least_flicker

    def _fault(self, look: Look, seen: Impression) -> Fault | None:
        usual = Impression(*self.usual)
        has_outlines = usual.match >= _LEAST_USUAL_MATCH
        is_recognised = has_outlines and seen.match >= _LOST * usual.match
        if seen.brightness < _DARK * usual.brightness and seen.contrast > _GLIMMER * usual.contrast:
            return None if is_recognised else "dark"
        if seen.contrast < _BLANK * usual.contrast and not is_recognised:
            return "blank"
        # A bold object lowers the sharpness too, but by adding contrast.
        if seen.sharpness * max(1, seen.contrast / usual.contrast) < _BLURRED * usual.sharpness:
            return "blurred"
        if has_outlines and (not is_recognised or (seen.match < _SHIFTED * usual.match and self._is_shifted(look))):
            return "moved"
        return None

    def _is_shifted(self, look: Look) -> bool:
        """Tell whether a known view fits much better somewhere else. Long edges still match after a small turn."""
        shape = (OUTLINE_SIZE, OUTLINE_SIZE)
        spectra = np.fft.rfft2(self.outlines.reshape(-1, *shape)) * np.fft.rfft2(outlines(look).reshape(shape)).conj()
        matches = np.fft.irfft2(spectra).max(axis=0)
        is_near = np.abs(np.fft.fftfreq(OUTLINE_SIZE)) < _LEAST_SHIFT
        return bool(_SHIFTED * matches.max() > matches[is_near][:, is_near].max())


def is_among(seen: Impression, others: Floats) -> bool:
    """Tell whether one of some impressions (N, 4) is like this one, and matches the views no better."""
    is_alike = (np.abs(np.log(others[:, :3] / seen[:3])) < _ALIKE).all(axis=1)
    return bool((is_alike & (others[:, 3] < seen.match + 0.15)).any())
