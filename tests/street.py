"""A made-up camera with texture everywhere and one-way traffic, and what can happen to it."""

import cv2
import numpy as np

SIZE = (192, 128)
BAG = (130, 96, 146, 110)
SMALL = {"image_size": 128, "widths": (16, 16), "dim": 16}


def _texture(seed, shape, sigma):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), sigma)
    return noise / noise.std()


def street(seconds, seed=0, *, place=0, wrong_way=(), bag=(0, 0), cars=True):
    """Frames at 10 a second. A car sets off against the traffic at each of ``wrong_way``, and a bag lies for a span."""
    rng = np.random.default_rng(seed)
    ground = 130 + 14 * _texture(place, SIZE[::-1], 1.5) + 14 * _texture(place + 1, SIZE[::-1], 5)
    car = 60 + 25 * _texture(9, (16, 24), 1.5)
    starts = np.cumsum(rng.uniform(2.5, 4, int(seconds) + 4)) - 10 if cars else []
    frames = []
    for now in np.arange(round(seconds * 10)) / 10:
        wide = np.pad(ground, ((0, 0), (24, 24)))
        places = [(round(20 * (now - start)), 40) for start in starts]
        for x, y in [*places, *((SIZE[0] + 24 - round(20 * (now - start)), 46) for start in wrong_way)]:
            if 0 <= x <= SIZE[0] + 24:
                wide[y : y + 16, x : x + 24] = car
        frame = wide[:, 24:-24]
        if bag[0] <= now < bag[1]:
            frame[BAG[1] : BAG[3], BAG[0] : BAG[2]] = 25
        frames.append(frame + rng.normal(0, 1.5, frame.shape))
    return as_video(frames)


def as_video(grey):
    return np.clip(grey, 0, 255).round().astype(np.uint8)[..., None].repeat(3, -1)


def shifted(frame, x, y):
    matrix = np.array([[1, 0, x], [0, 1, y]], float)
    return cv2.warpAffine(frame, matrix, frame.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _each(change):
    def changed(frames):
        rng = np.random.default_rng(0)
        return as_video([change(frame[..., 0].astype(float), at / 10, rng) for at, frame in enumerate(frames)])

    return changed


NUISANCES = {
    "none": _each(lambda frame, *_: frame),
    "shake": _each(lambda frame, _, rng: shifted(frame, *rng.uniform(-1.5, 1.5, 2))),
    "cloud": _each(lambda frame, now, _: frame * (1 - 0.4 / (1 + np.exp((np.arange(192) + 60 - 30 * now) / 14)))),
    "flicker": _each(lambda frame, now, _: frame * (1 + 0.1 * np.sin(23 * now))),
    "infrared": _each(lambda frame, now, _: frame * (1 if now < 2 else 0.1 if now < 2.4 else 1.3)),
    "night": _each(lambda frame, _, rng: frame * 0.5 + rng.normal(0, 6, frame.shape)),
}
FAULTS = {
    "black": ("blank", np.zeros_like),
    "white": ("blank", lambda frames: np.full_like(frames, 255)),
    "frozen": ("frozen", lambda frames: frames[[0] * len(frames)]),
    "defocused": ("blurred", _each(lambda frame, *_: cv2.GaussianBlur(frame, (0, 0), 3))),
    "turned": ("moved", _each(lambda frame, *_: shifted(frame, 14, 0))),
    "static": ("moved", _each(lambda frame, _, rng: rng.uniform(0, 255, frame.shape))),
    "another view": ("moved", lambda frames: street(len(frames) / 10, place=5)),
}
