"""Publishing messages to an MQTT broker, in a way that Home Assistant discovers."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from anomalib_transanomaly.errors import UsageError

from .delivery import Receiver
from .journal import Message
from .names import safe_name

_PORT, _TLS_PORT = 1883, 8883
_KEEPALIVE_S = 20
_CONFIRMATION_S = 2.0


@dataclass(frozen=True)
class Broker:
    """Where to publish. ``tls`` may be the file of certificates to check the broker's against."""

    host: str
    port: int | None = None
    topic: str = "transanomaly"
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool | Path = False

    def __post_init__(self) -> None:
        if "/" in self.host or self.host.count(":") == 1:
            raise UsageError("mqtt.host must be a name or an address alone; the port goes under mqtt.port")
        if self.port is not None and not 0 < self.port < 2**16:
            raise UsageError("mqtt.port must lie between 1 and 65535")
        if set(self.topic) & set("+#\0") or self.topic.startswith("$"):
            raise UsageError("mqtt.topic cannot hold + or #, or start with $")
        if self.password is not None and self.user is None:
            raise UsageError("mqtt.password needs mqtt.user")
        if isinstance(self.tls, Path) and not (self.tls.is_file() and b"CERTIFICATE" in self.tls.read_bytes()):
            raise UsageError("mqtt.tls must be true, false or a certificate file")


class Mqtt(Receiver):
    """Keeps a connection up, and each camera's state retained at the broker."""

    name = "mqtt"

    def __init__(self, broker: Broker, cameras: Iterable[str]) -> None:
        self._topic = broker.topic.rstrip("/")
        self._availability = f"{self._topic}/availability"
        self._open: dict[str, set[str]] = {camera: set() for camera in cameras}  # the ids of events in progress
        self._problem = "it is not connected"
        self._in_flight: tuple[Message, int] | None = None
        self._confirmed: set[int] = set()
        self._changed = threading.Condition()
        client = self._client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set(None if broker.tls is True else str(broker.tls))
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 4)
        client.connect_async(broker.host, broker.port or (_TLS_PORT if broker.tls else _PORT), _KEEPALIVE_S)
        client.loop_start()

    def set_cameras(self, cameras: Iterable[str]) -> None:
        """Announce new cameras, and withdraw those that are gone."""
        earlier, self._open = self._open, {camera: self._open.get(camera, set()) for camera in cameras}
        for camera in earlier.keys() - self._open.keys():
            self._retain(self._discovery_topic(camera), "")
            self._retain(self._camera_topic(camera, "state"), "")
        self._announce()

    def send(self, message: Message) -> None:
        """Publish the message and wait for the broker's confirmation."""
        camera = message["camera"]
        if self._in_flight is None or self._in_flight[0] is not message:  # otherwise the client itself sends it again
            if not self._client.is_connected():
                raise OSError(self._problem)
            self._confirmed.clear()
            self._in_flight = (
                message,
                self._client.publish(self._camera_topic(camera, "event"), json.dumps(message), 1).mid,
            )
        number = self._in_flight[1]
        with self._changed:
            if not self._changed.wait_for(lambda: number in self._confirmed, _CONFIRMATION_S):
                raise OSError("the broker does not answer")
        if (ids := self._open.get(camera)) is not None:
            (ids.add if message["phase"] == "start" else ids.discard)(message["id"])
            self._retain(self._camera_topic(camera, "state"), "ON" if ids else "OFF")

    def close(self) -> None:
        """Say goodbye, since an orderly end does not trigger the last will."""
        self._retain(self._availability, "offline")
        self._client.disconnect()
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)  # it may be waiting to connect
        stopping.start()
        stopping.join(1)

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._problem = f"the broker refuses the connection ({reason})" if reason.is_failure else "it is not connected"
        if not reason.is_failure:
            self._announce()

    def _on_publish(self, _client: Client, _data: Any, number: int, *_: Any) -> None:
        with self._changed:
            self._confirmed.add(number)
            self._changed.notify_all()

    def _announce(self) -> None:
        for camera, ids in self._open.items():
            unique_id = f"{safe_name(self._topic)}_{safe_name(camera)}"
            sensor = {
                "name": "Anomaly",
                "unique_id": unique_id,
                "device_class": "problem",
                "state_topic": self._camera_topic(camera, "state"),
                "json_attributes_topic": self._camera_topic(camera, "event"),
                "availability_topic": self._availability,
                "device": {"identifiers": [unique_id], "name": camera, "model": "TransAnomaly"},
            }
            self._retain(self._discovery_topic(camera), json.dumps(sensor))
            self._retain(self._camera_topic(camera, "state"), "ON" if ids else "OFF")
        self._retain(self._availability, "online")

    def _retain(self, topic: str, payload: str) -> None:
        if self._client.is_connected():  # it is all said again at the next connection
            self._client.publish(topic, payload, qos=1, retain=True)

    def _camera_topic(self, camera: str, leaf: str) -> str:
        return f"{self._topic}/{safe_name(camera)}/{leaf}"

    def _discovery_topic(self, camera: str) -> str:
        return f"homeassistant/binary_sensor/{safe_name(self._topic)}/{safe_name(camera)}/config"
