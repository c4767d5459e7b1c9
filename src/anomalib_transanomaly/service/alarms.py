"""One camera's events as messages, with their snapshots and clips."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any
from uuid import uuid4

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.clips import MARGIN_S, Clip, ClipRecorder
from anomalib_transanomaly.outputs.drawing import jpeg
from anomalib_transanomaly.outputs.journal import Message, spelled_utc
from anomalib_transanomaly.outputs.names import safe_name
from anomalib_transanomaly.storage.saving import replacing
from anomalib_transanomaly.video import Image

logger = logging.getLogger(__name__)

EVIDENCE_NAME = re.compile(r"\d{8}T\d{6}Z-(motion|still|camera)-[0-9a-f]{16}\.(jpg|mp4)")


class Alarms:
    """Turns starts and ends into messages. Times are those of ``time.monotonic``.

    Args:
        camera: Its name.
        output: The service's folder.
        clips: Where its packets are.
        publish: Takes each message, in order.
        writing: The one thread that waits for the disk, so that scoring never does.
    """

    def __init__(
        self, camera: str, output: Path, clips: ClipRecorder, publish: Callable[[Message], None], writing: Executor
    ) -> None:
        self.clips = clips
        self._camera, self._output, self._publish, self._writing = camera, output, publish, writing
        self._open: dict[object, tuple[Message, Clip | None, float]] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._open

    def start(self, key: object, since_s: float, image: Image | None, **details: Any) -> None:
        """Announce an event, which ``key`` stands for until it ends."""
        event_id, moment = uuid4().hex[:16], _wall_time(since_s)
        stem = f"{safe_name(self._camera)}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(moment))}"
        stem += f"-{details['kind']}-{event_id}"
        clip = self.clips.begin(self._output / f"{stem}.mp4", since_s)
        message: Message = {"id": event_id, "camera": self._camera, "kind": details["kind"], "phase": "start"}
        message |= {"time": spelled_utc(moment), **details, "snapshot": None, "clip": clip and f"{stem}.mp4"}
        self._open[key] = message, clip, since_s
        self._writing.submit(self._announce, message, image, f"{stem}.jpg")

    def end(self, key: object, until_s: float, **details: Any) -> None:
        """Announce that an event is over."""
        message, clip, since_s = self._open.pop(key)
        until_s = max(since_s, until_s)
        if clip:
            clip.stop_s = min(clip.stop_s, until_s + MARGIN_S)
        ending = details | {"phase": "end", "time": spelled_utc(_wall_time(until_s))}
        self._writing.submit(lambda: self._publish(message | ending))  # by then it names its snapshot

    def _announce(self, message: Message, image: Image | None, snapshot: str) -> None:
        if image is not None:
            try:
                with replacing(self._output / snapshot) as staged:
                    staged.write_bytes(jpeg(image, quality=90))
                message["snapshot"] = snapshot
            except UsageError as error:
                logger.warning("%s", error)
        self._publish(message)


def _wall_time(monotonic_s: float) -> float:
    return time.time() - time.monotonic() + monotonic_s
