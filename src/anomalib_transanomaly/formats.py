"""What saved models carry besides their weights, and how a foreign or newer file is told."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from .errors import UsageError

FORMAT_VERSION = 1
METADATA_KEY = "transanomaly"
"""Under this key a checkpoint, and an OpenVINO graph's runtime information, hold our metadata."""
CHECKSUM_KEY = "weights_crc32"


def check_format(metadata: Any, name: object) -> dict[str, Any]:
    """Return a file's metadata if this release can read the file."""
    if not (isinstance(metadata, dict) and isinstance(metadata.get("format_version"), int)):
        raise UsageError(f"{name}: was not saved by TransAnomaly")
    if metadata["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{name}: has format {metadata['format_version']} and this release reads up to {FORMAT_VERSION}; "
            "upgrade anomalib-transanomaly"
        )
    return metadata


def step_graph_path(model_xml: Path) -> Path:
    """Return where the one-frame-at-a-time sibling of an OpenVINO export lies."""
    return model_xml.with_name(f"{model_xml.stem}_step.xml")


def weights_checksum(graph_xml: Path) -> str:
    """Return what a graph notes of its ``.bin``. OpenVINO would load any bytes of the right length."""
    return f"{zlib.crc32(graph_xml.with_suffix('.bin').read_bytes()):08x}"


@dataclass(frozen=True)
class ModelInfo:
    """What scoring needs to know of a trained model.

    Attributes:
        frame_rate: The rate that it learnt; None if that was frame folders.
        false_alarm_rate: The share of normal frames that it was calibrated to flag.
        normal_scores: Raw scores of held-out normal frames: each frame's, and the peak of each frame's map.
    """

    frame_rate: float | None
    false_alarm_rate: float
    normal_scores: list[list[float]]

    def to_json(self) -> str:
        """Serialise, with the format version."""
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | None, name: object) -> Self:
        """Read what ``to_json`` wrote into the file ``name``."""
        try:
            fields = check_format(json.loads(text) if text else None, name)
            del fields["format_version"]
            return cls(**fields)
        except (json.JSONDecodeError, TypeError):
            raise UsageError(f"{name}: is damaged") from None
