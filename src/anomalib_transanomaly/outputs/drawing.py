"""Pictures for people: heat maps and boxes over frames, smaller copies, JPEGs."""

from typing import cast

import cv2
import numpy as np

from anomalib_transanomaly.runtime.result import Result
from anomalib_transanomaly.video import Image

_ALARM = (255, 48, 48)
_QUIET = (255, 255, 255)
_FADE_IN = 0.1  # heat starts to show this far below the threshold
_MAX_OPACITY = 0.55


def at_most(image: Image, side: int, *, even: bool = False) -> Image:
    """Shrink a frame whose longer side is over ``side``. ``even`` sides are what a browser's H.264 needs."""
    scale, unit = min(1, side / max(image.shape[:2])), 1 + even
    height, width = (unit * max(1, round(length * scale / unit)) for length in image.shape[:2])
    if (height, width) == image.shape[:2]:
        return image
    return cast(
        "Image", cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    )


def jpeg(image: Image, quality: int = 75) -> bytes:
    """Encode a frame."""
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()


def annotate(image: Image, result: Result) -> Image:
    """Return a copy of the frame, at any size, with its heat map, boxes and score."""
    height, width = image.shape[:2]
    heat = (result.small_map - (result.threshold - _FADE_IN)) / (3 * _FADE_IN)
    if heat.max() > 0:
        heat = cv2.resize(heat.clip(0, 1), (width, height))
        colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=-255, beta=255), cv2.COLORMAP_AUTUMN)
        opacity = np.minimum(heat, _MAX_OPACITY, dtype=np.float32)
        canvas = cv2.blendLinear(image, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 1 - opacity, opacity)
    else:
        canvas = image.copy()
    thickness = max(1, round(height / 240))
    for box in result.boxes:
        x1, y1, x2, y2 = (round(value * width / result.size[0]) for value in box)
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), _ALARM, thickness)
    text, font, scale = f"{result.score:.2f}", cv2.FONT_HERSHEY_SIMPLEX, 0.45 * thickness
    (text_width, text_height), _ = cv2.getTextSize(text, font, scale, thickness)
    cv2.rectangle(canvas, (0, 0), (text_width + 8, text_height + 8), (0, 0, 0), cv2.FILLED)
    colour = _ALARM if result.is_anomalous else _QUIET
    cv2.putText(canvas, text, (4, text_height + 4), font, scale, colour, thickness, cv2.LINE_AA)
    return cast("Image", canvas)
