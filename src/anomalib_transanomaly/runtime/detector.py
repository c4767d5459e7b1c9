"""Scoring files, streams and pushed frames with a trained model."""

import os
from collections.abc import Generator, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Self
from uuid import uuid4

import numpy as np

from anomalib_transanomaly.errors import UsageError, VideoError
from anomalib_transanomaly.memory import keep_freed_memory
from anomalib_transanomaly.scene import Scene, read_mask
from anomalib_transanomaly.settings import check_false_alarm_rate
from anomalib_transanomaly.video import Clock, Frame, Image, LiveSource, Source, Tap, clocked_frames, open_source

from .backend import Backend
from .loading import load_backend
from .options import Options
from .result import Event, Result
from .stream import Stream

Location = str | os.PathLike[str] | int
_PUSHED = "pushed frames"


class Detector:
    """Scores one stream of frames, encoding each frame once.

    Attributes:
        frame_rate: The rate that the model learnt, if it knows.

    Example:
        >>> detector = Detector.load("model.xml")
        >>> for result in detector.score("clip.mp4"):
        ...     print(result.frame, result.score, result.boxes)
    """

    def __init__(self, backend: Backend, options: Options) -> None:
        keep_freed_memory()
        self.options = options
        self.threshold = options.threshold
        self.frame_rate = backend.scene.frame_rate
        self._backend = backend
        self._scene = _chosen_scene(backend.scene, options)
        self._pushing: tuple[Clock, Stream] | None = None
        self._pushed = 0

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Load a checkpoint (``.ckpt``) or an OpenVINO export (``model.xml``), with any of the ``Options``."""
        chosen = Options(**options)
        return cls(load_backend(path, chosen), chosen)

    def new_stream(self) -> Self:
        """Return a detector for another stream, which shares this one's loaded model and may run in another thread."""
        other = copy(self)
        other._pushing, other._pushed = None, 0  # noqa: SLF001
        return other

    def reset(self) -> None:
        """Forget the frames pushed so far, as before another video or after a gap."""
        if self._pushing:
            self._pushing[1].close()
        self._pushing, self._pushed = None, 0

    def push(self, frame: Image, time_s: float | None = None) -> Result | None:
        """Score the next frame: RGB, uint8, (H, W, 3). The first four have no score.

        Frames are taken to come at the model's rate. With their times they may come at any, as from a stream.
        """
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,) and frame.size):
            found = f"{frame.dtype} {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
            raise UsageError(f"A frame must be an RGB uint8 array of shape (H, W, 3), not {found}")
        if time_s is None and self.frame_rate:
            time_s = self._pushed / self.frame_rate
        self._pushing = self._pushing or (
            Clock(_PUSHED, None, self.frame_rate),
            self._stream(_PUSHED, is_live=True),
        )
        clock, stream = self._pushing
        self._pushed += 1
        return stream.score(clock.tick(Frame(self._pushed - 1, time_s, np.ascontiguousarray(frame))))

    def score(self, source: Location) -> Iterator[Result]:
        """Yield the result of every scored frame of a video, frame folder, camera or URL.

        Raises:
            VideoError: If the source cannot be read, or is live and does not come back.
        """
        opened = self.open(source)

        def results() -> Iterator[Result]:
            yield from (result for _, result in self.follow(opened) if result)
            check_not_lost(opened)

        return results()

    def events(self, source: Location) -> Iterator[Event]:
        """Yield each event of a source as it begins. It goes on growing until its ``is_over``."""
        known: tuple[Event, ...] = ()
        for result in self.score(source):
            yield from (event for event in result.events if event not in known)
            known = result.events

    def open(self, source: Location, tap: Tap | None = None) -> Source:
        """Open a source with this detector's options. ``tap`` is given a stream's packets as they arrive."""
        options = self.options
        verify_tls = options.verify_tls if isinstance(options.verify_tls, bool) else os.fspath(options.verify_tls)
        return open_source(source, options.reconnect_s, frame_rate=options.frame_rate, verify_tls=verify_tls, tap=tap)

    def follow(self, source: Source) -> Generator[tuple[Frame, Result | None], None, None]:
        """Yield every frame of an opened source, with its result if it has one, until the source ends or is lost."""
        frames = clocked_frames(source, self.frame_rate, allow_slower=self.options.allow_slower)
        return self._stream(source.name, is_live=source.is_live).follow(frames)

    def _stream(self, name: str, *, is_live: bool) -> Stream:
        step = self._backend.start(self._scene, reads_ahead=not is_live)  # an alarm must not wait for later frames
        return Stream(uuid4().hex if is_live else name, step, self._scene, self.options)


def check_not_lost(source: Source) -> None:
    """Raise if a source's frames ended because it was lost."""
    if isinstance(source, LiveSource) and source.is_lost:
        raise VideoError(f"{source.name}: the source was lost, and did not come back")


def _chosen_scene(scene: Scene, options: Options) -> Scene:
    if options.false_alarm_rate is not None:
        check_false_alarm_rate(options.false_alarm_rate)
        scene = replace(scene, false_alarm_rate=options.false_alarm_rate)
    if options.ignore is None:
        return scene
    if scene.ignored is None:
        raise UsageError("ignore needs a newer export than this one, which has format 1; export its checkpoint again")
    return replace(scene, ignored=read_mask(options.ignore, scene.ignored.shape[-1]))
