"""Running an OpenVINO export's step graph."""

from collections import deque
from pathlib import Path

import numpy as np

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.formats import CHECKSUM_KEY, METADATA_KEY, ModelInfo, step_graph_path, weights_checksum
from anomalib_transanomaly.openvino_runtime import ov
from anomalib_transanomaly.presets import CONTEXT
from anomalib_transanomaly.video import Image

from .backend import Answer, Floats, Precision, Step

# The step graph takes (frame, thresholds, *history) and returns (score, psnr, anomaly_map, *encoding).
_PLAIN_INPUTS, _PLAIN_OUTPUTS = 2, 3


class OpenVINOBackend:
    """An export, compiled once."""

    def __init__(self, path: Path, precision: Precision, device: str) -> None:
        core = ov.Core()
        _, self.info = _read(core, path)
        sibling = step_graph_path(path)
        if not sibling.is_file():
            raise UsageError(f"{path}: {sibling.name} and its .bin must lie beside it; copy the export's whole folder")
        graph, sibling_info = _read(core, sibling)
        if sibling_info != self.info:
            raise UsageError(f"{path}: {sibling.name} beside it is from another export")
        config = {"PERFORMANCE_HINT": "LATENCY"}
        # Between quantised layers, bfloat16 only adds conversions.
        if precision == "f32" or any(node.get_type_name() == "FakeQuantize" for node in graph.get_ops()):
            config["INFERENCE_PRECISION_HINT"] = "f32"
        device = "CPU" if device == "auto" else device.upper()
        if device.split(".")[0] not in {name.split(".")[0] for name in core.available_devices}:
            raise UsageError(f"OpenVINO has no device {device}; it finds {', '.join(core.available_devices)}")
        self._compiled = core.compile_model(graph, device, config)

    def start(self, thresholds: Floats) -> Step:
        """Begin a stream."""
        return _OpenVINOStep(self._compiled, thresholds)


def _read(core: ov.Core, path: Path) -> tuple[ov.Model, ModelInfo]:
    try:
        graph = core.read_model(path)
    except RuntimeError:
        raise UsageError(f"{path}: is not an OpenVINO model, or it or its .bin is damaged or missing") from None
    text, checksum = (
        graph.get_rt_info(key).astype(str) if graph.has_rt_info(key) else None for key in (METADATA_KEY, CHECKSUM_KEY)
    )
    info = ModelInfo.from_json(text, path)
    if checksum != weights_checksum(path):
        raise UsageError(f"{path}: its .bin is damaged, or from another export")
    return graph, info


class _OpenVINOStep:
    """Five requests in a ring: each reads its history straight from the outputs of the four before it."""

    def __init__(self, compiled: ov.CompiledModel, thresholds: Floats) -> None:
        self._seen = 0
        self._requests = deque(compiled.create_infer_request() for _ in range(CONTEXT + 1))
        ports = compiled.outputs[_PLAIN_OUTPUTS:]
        encodings = [[ov.Tensor(np.zeros(list(port.shape), np.float32)) for port in ports] for _ in self._requests]
        for at, request in enumerate(self._requests):
            request.set_input_tensor(1, ov.Tensor(thresholds))
            history = [tensor for age in range(CONTEXT, 0, -1) for tensor in encodings[at - age]]
            request.set_input_tensors(dict(enumerate(history, _PLAIN_INPUTS)))
            request.set_output_tensors(dict(enumerate(encodings[at], _PLAIN_OUTPUTS)))

    def __call__(self, image: Image) -> Answer | None:
        request = self._requests[0]
        self._requests.rotate(-1)
        request.infer({0: image[None]}, share_inputs=True, share_outputs=True)
        self._seen += 1
        if self._seen <= CONTEXT:
            return None
        score, psnr, anomaly_map = (request.get_output_tensor(at).data for at in range(_PLAIN_OUTPUTS))
        return Answer(score.item(), psnr.item(), anomaly_map[0, 0].copy())
