"""Clips of a live source, from before an event until after it."""

import logging
import math
import queue
import threading
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from anomalib_transanomaly.storage.saving import replacing
from anomalib_transanomaly.video import Packet, VideoWriter
from anomalib_transanomaly.video.packets import decoded

from .drawing import at_most

logger = logging.getLogger(__name__)

MARGIN_S = 5.0
LONGEST_S = 60.0
_KEPT_S = 20.0  # the margin, and the time that a still event takes to be sure
_MAX_KEPT_BYTES, _MAX_CLIP_BYTES = 32 * 2**20, 96 * 2**20
_MAX_WIDTH = 1280
_MAX_WAITING = 32


@dataclass(eq=False)
class Clip:
    """The packets for one file. Times are those of ``time.monotonic``."""

    path: Path
    start_s: float
    stop_s: float
    packets: list[Packet] = field(default_factory=list)
    size: int = 0


class ClipWriter:
    """Encodes clips one after another in its own thread, since a camera's own codec may not play in a browser."""

    def __init__(self) -> None:
        self._waiting: queue.Queue[Clip | None] = queue.Queue()
        self._thread = threading.Thread(target=self._run, name="clips", daemon=True)
        self._thread.start()

    def write(self, clip: Clip) -> None:
        """Take a clip that is complete."""
        if self._waiting.qsize() >= _MAX_WAITING:
            logger.warning("%s: left out, since the machine is too far behind with clips", clip.path)
        else:
            self._waiting.put(clip)

    def close(self, timeout_s: float) -> None:
        """Finish the clips that wait, as far as the time allows."""
        self._waiting.put(None)
        self._thread.join(timeout_s)

    def _run(self) -> None:
        while clip := self._waiting.get():
            try:
                _encode(clip)
            except Exception as error:  # noqa: BLE001 (one camera's rubbish must cost no other its clips)
                logger.warning("A clip is lost: %s", error)
            del clip


def _encode(clip: Clip) -> None:
    with ExitStack() as stack:
        writer, first_s = None, 0.0
        for time_s, image in decoded(clip.packets):
            if clip.start_s <= time_s <= clip.stop_s:
                if writer is None:
                    staged, first_s = stack.enter_context(replacing(clip.path)), time_s
                    writer = stack.enter_context(VideoWriter(staged, clip.packets[0].codec.rate))
                writer.write(at_most(image, _MAX_WIDTH, even=True), time_s - first_s)


class ClipRecorder:
    """Keeps one camera's last seconds, from a key frame on, and collects the packets of its clips."""

    def __init__(self, writer: ClipWriter) -> None:
        self._writer = writer
        self._groups: deque[list[Packet]] = deque()  # each starts with a key frame
        self._size = 0
        self._clips: list[Clip] = []
        self._lock = threading.Lock()

    def add(self, packet: Packet) -> None:
        """Take the next packet."""
        with self._lock:
            groups = self._groups
            if packet.is_key or not groups:
                groups.append([])
            groups[-1].append(packet)
            self._size += len(packet.data)
            while self._size > _MAX_KEPT_BYTES or (
                len(groups) > 1 and groups[1][0].arrival_s < packet.arrival_s - _KEPT_S
            ):
                self._size -= sum(len(each.data) for each in groups.popleft())
            for clip in self._clips:
                if clip.size < _MAX_CLIP_BYTES:
                    clip.packets.append(packet)
                    clip.size += len(packet.data)

    def begin(self, path: Path, event_start_s: float) -> Clip | None:
        """Start a clip, if there is video from that time."""
        start_s = event_start_s - MARGIN_S
        with self._lock:
            packets = [packet for group in self._groups if group[-1].arrival_s >= start_s for packet in group]
            if not packets:
                return None
            self._clips.append(Clip(path, start_s, start_s + LONGEST_S, packets))
            return self._clips[-1]

    def finish(self, now_s: float = math.inf) -> None:
        """Hand over the clips whose time has passed."""
        with self._lock:
            for clip in [clip for clip in self._clips if clip.stop_s < now_s]:
                self._clips.remove(clip)
                self._writer.write(clip)
