"""An OpenVINO export's files, and the manifest in them that names the step graph's ports and holds the scene."""

import binascii
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import Scene

from .formats import FORMAT_VERSION, METADATA_KEY, upgrade_manifest
from .openvino_runtime import ov
from .saving import replacing

_CHECKSUM_KEY = "weights_crc32"
FRAME_PORT = "frame"


def history_port(age: int, part: str) -> str:
    """Return the step graph's input for one part of an earlier frame's state. Age 0 is the oldest."""
    return f"history_{age}_{part}"


def state_port(part: str) -> str:
    """Return the step graph's output for one part of the new frame's state."""
    return f"encoding_{part}"


@dataclass(frozen=True)
class Manifest:
    """What it takes to run a step graph.

    Attributes:
        scene: Its ``inputs`` are inputs of the graph.
        state: The names of the parts of a frame's state.
    """

    scene: Scene
    state: list[str]

    def to_json(self) -> str:
        """Serialise, with the format version."""
        return json.dumps({"format_version": FORMAT_VERSION, "scene": self.scene.to_plain(), "state": self.state})


def write_export(path: Path, clip_graph: ov.Model, step_graph: ov.Model, manifest: Manifest) -> None:
    """Write both graphs, each with the manifest and the checksum of its weights."""
    with replacing(path) as staged:
        for graph, xml in ((clip_graph, staged), (step_graph, _step_path(staged))):
            graph.set_rt_info(manifest.to_json(), METADATA_KEY)
            ov.save_model(graph, xml, compress_to_fp16=False)
            graph.set_rt_info(_checksum(xml), _CHECKSUM_KEY)
            ov.save_model(graph, xml, compress_to_fp16=False)


def read_export(core: ov.Core, path: Path) -> tuple[ov.Model, Manifest]:
    """Return the step graph and the manifest of the export whose ``model.xml`` this is."""
    _, clip_text, _ = _read_graph(core, path)
    sibling = _step_path(path)
    if not sibling.is_file():
        raise UsageError(f"{path}: {sibling.name} and its .bin must lie beside it; copy the export's whole folder")
    graph, step_text, manifest = _read_graph(core, sibling)
    if step_text != clip_text:
        raise UsageError(f"{path}: {sibling.name} beside it is from another export")
    return graph, manifest


def copy_export(core: ov.Core, path: Path, target: Path, scene: Scene) -> None:
    """Write a copy of an export that has another scene."""
    step_graph, manifest = read_export(core, path)
    clip_graph, inputs = _read_graph(core, path)[0], scene.inputs()
    for node in clip_graph.get_ops():
        if node.get_type_name() == "Constant" and (name := node.get_friendly_name()) in inputs:
            node.output(0).replace(ov.opset13.constant(inputs[name], name=name).output(0))
    write_export(target, clip_graph, step_graph, Manifest(scene, manifest.state))


def weights_size(path: Path) -> int:
    """Return the bytes of an export's weights."""
    return _step_path(path).with_suffix(".bin").stat().st_size


def _read_graph(core: ov.Core, path: Path) -> tuple[ov.Model, str | None, Manifest]:
    try:
        graph = core.read_model(path)
    except RuntimeError:
        raise UsageError(f"{path}: is not an OpenVINO model, or it or its .bin is damaged or missing") from None
    text, checksum = (
        graph.get_rt_info(key).astype(str) if graph.has_rt_info(key) else None for key in (METADATA_KEY, _CHECKSUM_KEY)
    )
    try:
        outputs = {name for port in graph.outputs for name in port.names}
        plain = upgrade_manifest(json.loads(text) if text else None, outputs, path)
        manifest = Manifest(Scene.from_plain(plain["scene"]), plain["state"])
        _ = manifest.scene.routine  # unpacking checks it
    except (json.JSONDecodeError, binascii.Error, BadZipFile, zlib.error, LookupError, TypeError):
        raise UsageError(f"{path}: is damaged") from None
    if checksum != _checksum(path):
        raise UsageError(f"{path}: its .bin is damaged, or from another export")
    return graph, text, manifest


def _step_path(model_xml: Path) -> Path:
    return model_xml.with_name(f"{model_xml.stem}_step.xml")


def _checksum(graph_xml: Path) -> str:
    """OpenVINO would load any bytes of the right length."""
    return f"{zlib.crc32(graph_xml.with_suffix('.bin').read_bytes()):08x}"
