"""The site's YAML file."""

import difflib
import math
import os
import re
from collections.abc import Collection
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints
from urllib.parse import quote, urlsplit

import yaml

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.mqtt import Broker
from anomalib_transanomaly.runtime import Options
from anomalib_transanomaly.video import is_stream, is_url

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = {"", "~", "null"}
_SHORTEST_HIDDEN = 4  # hiding "1" would only garble a message
# A camera that slows down at dusk must still be watched, and one that drops out is waited for.
_CAMERA_DEFAULTS: dict[str, Any] = {"skip_quiet": True, "allow_slower": True, "reconnect_s": math.inf}


@dataclass(frozen=True)
class CameraConfig:
    """One camera."""

    source: str = field(repr=False)
    model: Path
    options: Options


@dataclass(frozen=True, kw_only=True)
class Config:
    """A site. ``secrets`` are the values of the variables that it used."""

    output: Path
    keep_days: float = 30
    webhook: str | None = field(default=None, repr=False)
    mqtt: Broker | None = None
    cameras: dict[str, CameraConfig]
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    def hidden(self, text: str) -> str:
        """Return a message without any secret."""
        return _hidden(text, self.secrets)


def read_config(path: Path) -> Config:
    """Read a site's file.

    Raises:
        UsageError: Naming the key that is wrong, and never a secret.
    """
    reader = _Reader(path.absolute().parent)
    try:
        return reader.site(yaml.load(path.read_bytes(), _TextLoader))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:  # its text quotes the line
        where = f"line {mark.line + 1} " if (mark := getattr(error, "problem_mark", None)) else ""
        raise UsageError(f"{path}: {where}is not valid YAML; inside {{ }}, a ${{VARIABLE}} needs quotes") from None
    except UsageError as error:
        raise UsageError(_hidden(f"{path}: {error}", reader.secrets)) from None


def _hidden(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= _SHORTEST_HIDDEN else text
    return text


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as it was typed: YAML would read the camera ``no`` as false and the password 0123 as 83."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise UsageError(f"{repeated} is given twice")
        return super().construct_mapping(node, deep)


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.secrets: set[str] = set()
        self._folder = folder

    def site(self, content: Any) -> Config:
        given = _section(content, "", {each.name for each in fields(Config)} - {"secrets"}, ["output", "cameras"])
        cameras, mqtt = given.pop("cameras"), given.pop("mqtt", None)
        if not (isinstance(cameras, dict) and cameras and all(cameras)):
            raise UsageError("cameras must give each camera's name, and under it its source and its model")
        config = Config(
            **self._values(Config, given, ""),
            cameras={name: self._camera(camera, f"cameras.{name}.") for name, camera in cameras.items()},
            mqtt=None if mqtt is None else self._broker(mqtt),
        )
        if not config.keep_days > 0:
            raise UsageError("keep_days must be above 0")
        if config.webhook is not None and not _is_http(config.webhook):
            raise UsageError("webhook must be a URL that starts with http:// or https://")
        return replace(config, secrets=frozenset(self.secrets))

    def _broker(self, content: Any) -> Broker:
        required = [each.name for each in fields(Broker) if each.default is MISSING]
        return Broker(**self._values(Broker, _section(content, "mqtt.", get_type_hints(Broker), required), "mqtt."))

    def _camera(self, content: Any, prefix: str) -> CameraConfig:
        own = ["source", "model"]
        given = _section(content, prefix, {*own, *get_type_hints(Options)}, own)
        source, model = self._values(CameraConfig, {key: given.pop(key) for key in own}, prefix).values()
        if not is_stream(source):
            if is_url(source) or not (self._folder / source).exists():
                raise UsageError(f"{prefix}source is neither a URL such as rtsp://camera/stream, a camera nor a file")
            source = str(self._folder / source)
        values = _CAMERA_DEFAULTS | self._values(Options, given, prefix)
        try:
            return CameraConfig(source, model, Options(**values))
        except UsageError as error:
            raise UsageError(f"{prefix}{error}") from None

    def _values(self, kind: type, given: dict[str, Any], prefix: str) -> dict[str, Any]:
        hints = get_type_hints(kind)
        return {key: self._value(text, hints[key], prefix + key) for key, text in given.items()}

    def _value(self, text: Any, hint: Any, key: str) -> Any:
        if not isinstance(text, str):
            raise UsageError(f"{key} must be a single value")
        text, kinds = self._expanded(text, key), get_args(hint) or (hint,)
        if bool in kinds and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if Path in kinds:
            if is_url(text):
                raise UsageError(f"{key} must be a path, not a URL")
            return self._folder / Path(text).expanduser()
        for number, spelled in ((int, "a whole number"), (float, "a number")):
            if number in kinds:
                try:
                    return number(text)
                except ValueError:
                    raise UsageError(f"{key} must be {spelled}") from None
        if bool in kinds:
            raise UsageError(f"{key} must be true or false")
        return text

    def _expanded(self, text: str, key: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not (secret := os.environ.get(match[1])):
                raise UsageError(f"{key} uses the variable {match[1]}, which is not set")
            # In a URL's login, "@" or "/" would end it early. What is already escaped stays so.
            is_login = re.fullmatch(r"\w+://[^/@]*", text[: match.start()]) and re.match(r"[^/]*@", text[match.end() :])
            escaped = quote(secret, safe="%:") if is_login else secret
            self.secrets |= {secret, escaped}
            return escaped

        return _VARIABLE.sub(value, text)


def _section(content: Any, prefix: str, known: Collection[str], required: Collection[str]) -> dict[str, Any]:
    """Return a mapping's keys in lower case, without those that were left empty."""
    if not isinstance(content, dict):
        raise UsageError(f"{prefix.rstrip('.') or 'the file'} must hold the keys {' and '.join(required)}")
    given = {key.lower(): value for key, value in content.items()}
    if len(given) < len(content):
        raise UsageError(f"{prefix.rstrip('.') or 'the file'} gives a key twice, in different letter cases")
    for key in given.keys() - set(known):
        hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(key, known, 1))
        raise UsageError(f"{prefix}{'(a URL)' if is_url(key) else key} is not a known key{hint}")
    given = {key: value for key, value in given.items() if not (isinstance(value, str) and value in _NOTHING)}
    if missing := next((key for key in required if key not in given), None):
        raise UsageError(f"{prefix}{missing} is missing")
    return given


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in {"http", "https"} and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
