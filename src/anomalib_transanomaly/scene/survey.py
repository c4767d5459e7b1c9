"""One bounded pass over normal video of any length: looks from all of it, and where things happen."""

import math
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise

import cv2
import numpy as np
from tqdm import tqdm

from anomalib_transanomaly.video import Video, VideoError

from .looks import LOOK_S, LOOK_SIZE, Look, look_at, shrunk
from .view import flicker

_MAX_LOOKS = 16_384  # that are kept
_MAX_GLIMPSES = 100_000
_DECODING_S = 40.0  # by ``frame_cost``. Footage that would take longer is sampled at its key frames.
_KEY_FRAME_COST = 10  # in other frames
_NOISE = 12  # grey levels
_ACTIVE = 50  # grey levels over the noise, summed over a look at half size
_FLICKER_PROBES = 24


@dataclass
class Recording:
    """What the survey found in one video.

    Attributes:
        seconds: Its length.
        looks: Where its looks lie in the survey.
        numbers: The frames that were glimpsed.
        activity: How much each differs from the one before.
    """

    seconds: float
    looks: range = range(0)
    numbers: list[int] = field(default_factory=list)
    activity: list[float] = field(default_factory=list)


class Survey:
    """Looks at videos, and keeps the looks in a temporary file.

    Args:
        videos: What to look at.
        rate: The frames a second of those that have no rate.

    Attributes:
        recordings: One for each video.
        seconds: Their total length.
        every_s: The time between the looks that are kept.
        flickers: Of pairs of looks about a second apart.
        active_s: For how long something moves.
    """

    def __init__(self, videos: Sequence[Video], rate: float) -> None:
        self.recordings = [Recording(video.estimated_length / (video.rate or rate)) for video in videos]
        self.seconds = sum(recording.seconds for recording in self.recordings)
        self.flickers: list[float] = []
        self._count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

        cost_s = sum(video.estimated_length * video.frame_cost() for video in videos)
        by_seeking, most = cost_s > _DECODING_S, float(_MAX_GLIMPSES)
        if by_seeking:
            most = min(most, _DECODING_S / (_KEY_FRAME_COST * max(video.frame_cost() for video in videos)))
        glimpse_s = max(LOOK_S, self.seconds / most)
        stride = math.ceil(self.seconds / glimpse_s / _MAX_LOOKS)
        pairs = list(zip(videos, self.recordings, strict=True))
        for video, recording in tqdm(pairs, "Surveying", unit=" videos", leave=False, delay=2, disable=None):
            first, last = self._count, None
            for frame in video.glimpses(glimpse_s, rate, by_seeking=by_seeking):
                if frame.image is None:
                    continue
                look = look_at(frame.image)
                if len(recording.numbers) % stride == 0:
                    self._file.write(look.tobytes())
                    self._count += 1
                    if last is not None and glimpse_s == LOOK_S and not by_seeking:
                        self.flickers.append(flicker(last, look))
                recording.numbers.append(frame.index)
                recording.activity.append(0 if last is None else _activity(last, look))
                last = look
            recording.looks = range(first, self._count)
        if not self.flickers:
            self._probe_flicker(videos, rate)
        activity = np.concatenate([recording.activity for recording in self.recordings])
        self.active_s = self.seconds * np.count_nonzero(activity > _ACTIVE) / max(1, len(activity))
        # Key frames may lie further apart than was asked for.
        self.every_s = max(glimpse_s * stride, self.seconds / max(1, self._count) if by_seeking else 0)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: int) -> Look:
        self._file.seek(at * LOOK_SIZE**2)
        return np.frombuffer(self._file.read(LOOK_SIZE**2), np.uint8).reshape(LOOK_SIZE, LOOK_SIZE)

    def windows(self, places: Sequence[int], length: int) -> Iterator[list[Look]]:
        """Yield the looks of one video that end at each of these places, up to ``length`` of them."""
        starts = np.array([recording.looks.start for recording in self.recordings])
        for at in places:
            yield [self[each] for each in range(max(at + 1 - length, starts[starts <= at].max()), at + 1)]

    def _probe_flicker(self, videos: Sequence[Video], rate: float) -> None:
        """Looks that lie far apart say nothing of how a camera rests, so a few whole seconds are read."""
        ends = np.cumsum([video.estimated_length for video in videos])
        for position in np.linspace(0, ends[-1], _FLICKER_PROBES, endpoint=False, dtype=int):
            video = videos[at := int(np.searchsorted(ends, position, side="right"))]
            start, step = int(position - ends[at] + video.estimated_length), math.ceil(LOOK_S * (video.rate or rate))
            with suppress(VideoError):
                frames = islice(video.frames(start, start + step + 1), 0, None, step)
                looks = [look_at(frame.image) for frame in frames if frame.image is not None]
                self.flickers += [flicker(*pair) for pair in pairwise(looks)]


def _activity(earlier: Look, later: Look) -> float:
    """Sum what changed beyond noise, apart from the brightness of the whole."""
    earlier, later = (shrunk(look, LOOK_SIZE // 2) for look in (earlier, later))
    relit = cv2.convertScaleAbs(earlier, alpha=(cv2.mean(later)[0] + 1) / (cv2.mean(earlier)[0] + 1))
    return cv2.sumElems(cv2.subtract(cv2.absdiff(relit, later), _NOISE))[0]  # type: ignore[call-overload]
