"""The service: its cameras, its receivers, and what it does on each signal."""

import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.clips import ClipRecorder, ClipWriter
from anomalib_transanomaly.outputs.delivery import Delivery, Receiver, StandardOutput
from anomalib_transanomaly.outputs.journal import Journal, Message, spelled_utc
from anomalib_transanomaly.outputs.mqtt import Mqtt
from anomalib_transanomaly.outputs.pages import REPORT
from anomalib_transanomaly.outputs.webhook import Webhook
from anomalib_transanomaly.runtime import Detector
from anomalib_transanomaly.runtime.backend import Backend
from anomalib_transanomaly.runtime.loading import load_backend
from anomalib_transanomaly.storage.saving import fingerprint, locked

from .alarms import Alarms
from .camera import Camera
from .config import CameraConfig, Config, read_config
from .retention import delete_old, delete_unfinished
from .status import STATUS, Status

logger = logging.getLogger(__name__)

_BOOKMARKS = ".delivered"
_TICK_S, _STATUS_S, _RETENTION_S = 0.2, 3.0, 60.0
_LAST_MESSAGES_S, _LAST_CLIPS_S = 3.0, 20.0  # what they get when the service stops


class _Plan(NamedTuple):
    """A camera that is ready to start. It is restarted when its ``identity`` changes."""

    identity: tuple[object, ...]
    config: CameraConfig
    detector: Detector


def watch(path: Path) -> None:
    """Watch a site until SIGTERM or Ctrl-C.

    Raises:
        UsageError: Before anything has started, if the config, a model or the output cannot be used.
    """
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    cv2.setNumThreads(1)  # the cameras are what runs side by side
    models = _Models()
    plans = models.plan(config := read_config(path), path)
    with locked(config.output):
        service = _Service(config)
        try:
            service.apply(config, plans)
            while not set(signals) & {signal.SIGINT, signal.SIGTERM}:
                if signals and signals.pop(0):
                    service.reload(path, models)
                service.tend()
                time.sleep(_TICK_S)
        finally:
            service.close()


class _Models:
    """Loads each model once, however many cameras name it, and again when its file has changed."""

    def __init__(self) -> None:
        self._backends: dict[tuple[object, ...], Backend] = {}

    def plan(self, config: Config, path: Path) -> dict[str, _Plan]:
        plans = {}
        backends: dict[tuple[object, ...], Backend] = {}
        for name, camera in config.cameras.items():
            options, key = camera.options, "model"
            try:
                model = (camera.model.resolve(), fingerprint(camera.model), options.device, options.precision)
                if model not in backends:
                    backends[model] = self._backends.get(model) or load_backend(camera.model, options, "each")
                key = ""
                detector = Detector(backends[model], options)
            except UsageError as error:
                raise UsageError(config.hidden(f"{path}: cameras.{name}.{key and f'{key}: '}{error}")) from None
            plans[name] = _Plan((camera, model, options.ignore and fingerprint(options.ignore)), camera, detector)
        self._backends = backends
        return plans


class _Service:
    def __init__(self, config: Config) -> None:
        self._config, output = config, config.output
        if (output / "scores.csv").exists() and not (output / STATUS).exists():
            raise UsageError(f"{output}: holds the {REPORT} of `transanomaly score`; choose another output")
        for handler in logging.getLogger().handlers:
            handler.addFilter(self._hide_secrets)
        delete_unfinished(output)
        self._journal, self._status = Journal(output), Status(output)
        self._writing, self._clips = ThreadPoolExecutor(1, "journal"), ClipWriter()
        self._cameras: dict[str, tuple[tuple[object, ...], Camera]] = {}
        self._deliveries: dict[str, tuple[object, Delivery]] = {
            "stdout": (None, Delivery(StandardOutput(), self._journal))
        }
        self._problem: str | None = None
        self._is_disk_failing = False
        self._next_status_s = self._next_retention_s = 0.0
        self._connect(config)
        self._close_abandoned_events()

    def apply(self, config: Config, plans: dict[str, _Plan]) -> None:
        """Start, restart and stop what a config changes, and leave the rest running."""
        self._config = config
        self._connect(config)
        for name, (identity, camera) in list(self._cameras.items()):
            if name not in plans or plans[name].identity != identity:
                camera.stop()
                del self._cameras[name]
        for name, plan in plans.items():
            if name not in self._cameras:
                alarms = Alarms(name, config.output, ClipRecorder(self._clips), self._publish, self._writing)
                self._cameras[name] = plan.identity, Camera(name, plan.config.source, plan.detector, alarms)
        self._cameras = {name: self._cameras[name] for name in plans}
        self._next_status_s = self._next_retention_s = 0.0

    def reload(self, path: Path, models: _Models) -> None:
        """Take the config as it is now, or go on with the last one."""
        try:
            config = read_config(path)
            if config.output != self._config.output:
                raise UsageError(f"{path}: output cannot change without a restart")
            self.apply(config, models.plan(config, path))
            self._problem = None
            logger.warning("%s: read again", path)
        except UsageError as error:
            self._problem = f"{error}. The last config stays in force"
            logger.warning("%s", self._problem)

    def tend(self) -> None:
        """Do what is due."""
        for _, camera in self._cameras.values():
            camera.check()
        if (now_s := time.monotonic()) >= self._next_retention_s:
            self._next_retention_s = now_s + _RETENTION_S
            delete_old(self._config.output, self._config.keep_days, self._journal.end.file)
        if now_s >= self._next_status_s:
            self._next_status_s = now_s + _STATUS_S
            self._journal.flush()
            self._write_status(is_running=True)

    def close(self) -> None:
        """End every event, and give the receivers and the clips a little time."""
        for _, camera in self._cameras.values():
            camera.stop()
        self._writing.shutdown()
        self._journal.flush()
        deadline_s = time.monotonic() + _LAST_MESSAGES_S
        self._clips.close(_LAST_CLIPS_S)
        deliveries = [delivery for _, delivery in self._deliveries.values()]
        while time.monotonic() < deadline_s and any(each.is_behind and not each.problem for each in deliveries):
            time.sleep(_TICK_S / 4)
        for delivery in deliveries:
            delivery.stop()
        self._write_status(is_running=False)

    def _connect(self, config: Config) -> None:
        for name, target in (("webhook", config.webhook), ("mqtt", config.mqtt)):
            bookmark = config.output / _BOOKMARKS / name
            if name in self._deliveries and self._deliveries[name][0] != target:
                self._deliveries.pop(name)[1].stop()
            if target is None:
                bookmark.unlink(missing_ok=True)  # or on its return it would be sent weeks of old alarms
            elif name not in self._deliveries:
                receiver: Receiver = Webhook(target) if isinstance(target, str) else Mqtt(target, config.cameras)
                self._deliveries[name] = target, Delivery(receiver, self._journal, bookmark)
            elif isinstance(receiver := self._deliveries[name][1].receiver, Mqtt):
                receiver.set_cameras(config.cameras)

    def _close_abandoned_events(self) -> None:
        """End the events of a service that was killed, at the last moment when it was known to run."""
        abandoned: dict[str, Message] = {}
        for message in self._journal.messages():
            self._status.note(message)
            if message["phase"] == "start":
                abandoned[message["id"]] = message
            else:
                abandoned.pop(message["id"], None)
        last_seen, output = "", self._config.output
        with suppress(OSError):
            last_seen = spelled_utc((output / STATUS).stat().st_mtime)
        for message in abandoned.values():
            clip = message.get("clip")
            ending = {
                "time": max(last_seen, message.get("time", "")),
                "clip": clip if clip and (output / clip).exists() else None,
            }
            self._publish(message | ending | {"phase": "end", "interrupted": True})

    def _publish(self, message: Message) -> None:
        self._journal.append(message)
        self._status.note(message)
        self._next_status_s = min(self._next_status_s, time.monotonic() + 1)

    def _write_status(self, *, is_running: bool) -> None:
        receivers = {
            name: {"behind": each.is_behind, "problem": each.problem} for name, (_, each) in self._deliveries.items()
        }
        others: dict[str, Any] = {"running": is_running, "problem": self._problem, "receivers": receivers}
        try:
            self._status.write((camera for _, camera in self._cameras.values()), others)
            self._is_disk_failing = False
        except UsageError as error:
            if not self._is_disk_failing:
                logger.warning("%s; alarms still leave, and are written once there is room", error)
            self._is_disk_failing = True

    def _hide_secrets(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._config.hidden(record.getMessage()), None
        return True
