"""Running an OpenVINO export's step graph."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.formats import CHECKSUM_KEY, METADATA_KEY, ModelInfo, step_graph_path, weights_checksum
from anomalib_transanomaly.openvino_runtime import ov
from anomalib_transanomaly.presets import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.video import Image

from .backend import READ_AHEAD, Answer, Floats, Pending, Precision, Step

_ANSWER = Answer._fields  # the step graph's first outputs; the rest are the frame's encoding
_SMALL_BYTES = 2**23  # cores that share the layers of so small a network mostly wait, and do better with a stage each


class OpenVINOBackend:
    """An export, compiled when its first stream begins and shared by all."""

    def __init__(self, path: Path, precision: Precision, device: str) -> None:
        core = ov.Core()
        _, self.info = _read(core, path)
        sibling = step_graph_path(path)
        if not sibling.is_file():
            raise UsageError(f"{path}: {sibling.name} and its .bin must lie beside it; copy the export's whole folder")
        graph, sibling_info = _read(core, sibling)
        if sibling_info != self.info:
            raise UsageError(f"{path}: {sibling.name} beside it is from another export")
        config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY"}
        # Between quantised layers, bfloat16 only adds conversions.
        if precision == "f32" or any(node.get_type_name() == "FakeQuantize" for node in graph.get_ops()):
            config["INFERENCE_PRECISION_HINT"] = "f32"
        device = "CPU" if device == "auto" else device.upper()
        if device.split(".")[0] not in {name.split(".")[0] for name in core.available_devices}:
            raise UsageError(f"OpenVINO has no device {device}; it finds {', '.join(core.available_devices)}")
        self._compile = partial(core.compile_model, device_name=device)
        self._graph, self._config = graph, config
        is_small = sibling.with_suffix(".bin").stat().st_size < _SMALL_BYTES
        self._gains_by_pipeline = device == "CPU" and is_small and cv2.getNumberOfCPUs() > 1
        self._stages: dict[bool, list[ov.CompiledModel]] = {}
        self._compiling = Lock()

    def start(self, thresholds: Floats, *, reads_ahead: bool = False) -> Step:
        """Begin a stream."""
        pipelined = reads_ahead and self._gains_by_pipeline
        with self._compiling:
            if pipelined not in self._stages:
                self._stages[pipelined] = self._compile_stages(pipelined)
        return _OpenVINOStep(self._stages[pipelined], thresholds, READ_AHEAD if reads_ahead else 0)

    def _compile_stages(self, pipelined: bool) -> list[ov.CompiledModel]:
        if not pipelined:
            return [self._compile(self._graph, config=self._config)]
        encoder, judge = _halves(self._graph)
        config = self._config | {"ENABLE_CPU_PINNING": False}  # or both would take the first cores
        return [
            self._compile(encoder, config=config),
            self._compile(judge, config=config | {"INFERENCE_NUM_THREADS": cv2.getNumberOfCPUs() // 2}),
        ]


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


def _halves(graph: ov.Model) -> tuple[ov.Model, ov.Model]:
    """Cut the step graph where a frame has been encoded."""
    graph = graph.clone()
    encoding = [result.input_value(0) for result in graph.get_results()[len(_ANSWER) :]]
    encoder = ov.Model(encoding, graph.get_parameters()).clone()
    parameters = [ov.opset13.parameter(part.partial_shape, np.float32) for part in encoding]
    for part, parameter in zip(encoding, parameters, strict=True):
        part.replace(parameter.output(0))  # it takes the name too
    return encoder, ov.Model(graph.get_results()[: len(_ANSWER)], graph.get_parameters()[1:] + parameters)


class _OpenVINOStep:
    """A ring of slots, each of which reads its history straight from the encodings of the four before it.

    The first stage runs in the caller's thread, and any second one in the background.
    """

    def __init__(self, stages: Sequence[ov.CompiledModel], thresholds: Floats, pending: int) -> None:
        self._seen = 0
        self._slots: deque[list[ov.InferRequest]] = deque()
        ports = [port for port in stages[0].outputs if port.any_name not in _ANSWER]
        encodings = [
            [ov.Tensor(np.zeros(list(port.shape), np.float32)) for port in ports] for _ in range(CLIP_LENGTH + pending)
        ]
        for at, encoding in enumerate(encodings):
            tensors = {f"encoding_{part}": tensor for part, tensor in enumerate(encoding)}
            for age in range(CONTEXT):
                tensors |= {f"history_{age}_{part}": each for part, each in enumerate(encodings[at - CONTEXT + age])}
            tensors["thresholds"] = ov.Tensor(thresholds)
            self._slots.append([_bound_request(stage, tensors) for stage in stages])

    def __call__(self, image: Image) -> Pending | None:
        first, *later = slot = self._slots[0]
        self._slots.rotate(-1)
        first.infer({0: image[None]}, share_inputs=True, share_outputs=True)
        self._seen += 1
        if self._seen <= CONTEXT:
            return None
        for request in later:
            request.start_async()
        return partial(_answer, slot[-1])


def _bound_request(stage: ov.CompiledModel, tensors: dict[str, ov.Tensor]) -> ov.InferRequest:
    request = stage.create_infer_request()
    for port in (*stage.inputs, *stage.outputs):
        for name in port.names & tensors.keys():
            request.set_tensor(port, tensors[name])
    return request


def _answer(request: ov.InferRequest) -> Answer:
    request.wait()
    score, psnr, anomaly_map = (request.get_output_tensor(at).data for at in range(len(_ANSWER)))
    return Answer(score.item(), psnr.item(), anomaly_map[0, 0].copy())
