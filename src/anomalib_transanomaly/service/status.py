"""``status.json`` and ``report.html`` of a running service."""

import json
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from anomalib_transanomaly.outputs.drawing import at_most, jpeg
from anomalib_transanomaly.outputs.journal import Message, spelled_utc
from anomalib_transanomaly.outputs.names import safe_name
from anomalib_transanomaly.outputs.pages import REPORT, write_page
from anomalib_transanomaly.storage.saving import replacing

from .camera import Camera

STATUS = "status.json"
_RECENT = 20  # events of each camera
_PICTURE_WIDTH = 640
_OVERLOADED_SHARE = 0.01


class Status:
    """Knows the recent events, and writes what a person or a monitor needs to see."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._recent: dict[str, dict[str, Message]] = {}
        self._lock = threading.Lock()

    def note(self, message: Message) -> None:
        """Take a message."""
        with self._lock:
            events = self._recent.setdefault(message["camera"], {})
            if message["phase"] == "start":
                events[message["id"]] = {key: value for key, value in message.items() if key != "phase"} | {"end": None}
            elif event := events.get(message["id"]):
                event["end"], event["score"] = message.get("time"), message.get("score")
            if len(events) > _RECENT:
                del events[next(iter(events))]

    def write(self, cameras: Iterable[Camera], others: Mapping[str, Any]) -> None:
        """Write both files, and each camera's newest picture."""
        states = {camera.name: self._camera_status(camera) for camera in cameras}
        is_overloaded = any(state["skipped_share"] > _OVERLOADED_SHARE for state in states.values())
        status = {"time": spelled_utc(time.time()), **others, "overloaded": is_overloaded, "cameras": states}
        with replacing(self._output / STATUS) as staged:
            staged.write_text(json.dumps(status, indent=1))
        write_page(self._output / REPORT, "watch.html.jinja", status=status)

    def _camera_status(self, camera: Camera) -> dict[str, Any]:
        picture = None
        if (image := camera.picture) is not None:
            with replacing(self._output / (picture := f"{safe_name(camera.name)}/latest.jpg")) as staged:
                staged.write_bytes(jpeg(at_most(image, _PICTURE_WIDTH)))
        with self._lock:
            events = [dict(event) for event in reversed(self._recent.get(camera.name, {}).values())]
        for event in events:  # a clip comes after its event, and both files go with age
            event |= {
                key: None for key in ("snapshot", "clip") if not (self._output / (event.get(key) or "")).is_file()
            }
        return camera.status() | {"picture": picture, "events": events}
