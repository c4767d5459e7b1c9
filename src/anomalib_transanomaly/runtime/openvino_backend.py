"""Running an OpenVINO export's step graph."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import THRESHOLDS, Floats, Scene
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.storage.manifest import FRAME_PORT, history_port, read_export, state_port, weights_size
from anomalib_transanomaly.storage.openvino_runtime import ov
from anomalib_transanomaly.video import Image

from .backend import READ_AHEAD, Answer, Pending, Precision, Step

_SMALL_BYTES = 2**23  # cores that share the layers of so small a network mostly wait, and do better with a stage each


class OpenVINOBackend:
    """An export, compiled when its first stream begins and shared by all."""

    def __init__(self, path: Path, precision: Precision, device: str) -> None:
        self._core = ov.Core()
        graph, manifest = read_export(self._core, path)
        self.scene, self._state = manifest.scene, manifest.state
        self._device = "CPU" if device == "auto" else device.upper()
        self._config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY"}
        # Between quantised layers, bfloat16 only adds conversions.
        if precision == "f32" or any(node.get_type_name() == "FakeQuantize" for node in graph.get_ops()):
            self._config["INFERENCE_PRECISION_HINT"] = "f32"
        if graph.input(FRAME_PORT).partial_shape.is_static and "NPU" not in self._device:  # only an NPU needs one size
            graph.reshape({FRAME_PORT: [1, -1, -1, 3]})
        self._graph = _pruned(graph, [*Answer._fields, *map(state_port, self._state)])
        self._gains_by_pipeline = (
            self._device == "CPU" and weights_size(path) < _SMALL_BYTES and cv2.getNumberOfCPUs() > 1
        )
        self._stages: dict[bool, list[ov.CompiledModel]] = {}
        self._compiling = Lock()
        if self._device != "CPU":  # only OpenVINO can tell whether it has, say, AUTO:GPU,CPU
            self.start(self.scene)

    def start(self, scene: Scene, *, reads_ahead: bool = False) -> Step:
        """Begin a stream."""
        pipelined = reads_ahead and self._gains_by_pipeline
        with self._compiling:
            if pipelined not in self._stages:
                self._stages[pipelined] = self._compile_pipeline() if pipelined else [self._compile(self._graph)]
        return _OpenVINOStep(self._stages[pipelined], self._state, scene, READ_AHEAD if reads_ahead else 0)

    def _compile_pipeline(self) -> list[ov.CompiledModel]:
        """Cut the graph where a frame has been encoded, so that one frame is scored while the next is encoded."""
        ports = [state_port(part) for part in self._state]
        encoder, rest = _pruned(self._graph, ports), self._graph.clone()
        parameters = []
        for port in ports:
            part = rest.output(port).get_node().input_value(0)
            parameters.append(ov.opset13.parameter(part.partial_shape, np.float32))
            part.replace(parameters[-1].output(0))  # it takes the name too
        others = [port.get_node() for port in rest.inputs if FRAME_PORT not in port.names]
        rest = ov.Model([rest.output(name).get_node() for name in Answer._fields], others + parameters)
        return [  # pinned, both would take the first cores
            self._compile(encoder, ENABLE_CPU_PINNING=False),
            self._compile(rest, ENABLE_CPU_PINNING=False, INFERENCE_NUM_THREADS=cv2.getNumberOfCPUs() // 2),
        ]

    def _compile(self, graph: ov.Model, **config: object) -> ov.CompiledModel:
        try:
            return self._core.compile_model(graph, self._device, self._config | config)
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise UsageError(
                f"OpenVINO cannot run this export on the device {self._device}; it finds {found}"
            ) from error


def _pruned(graph: ov.Model, outputs: Sequence[str]) -> ov.Model:
    """Return a copy of the graph with these outputs alone."""
    return ov.Model([graph.output(name).get_node() for name in outputs], graph.get_parameters()).clone()


class _OpenVINOStep:
    """A ring of slots, each of which reads its history straight from the states of the four before it.

    The first stage runs in the caller's thread, and any second one in the background.
    """

    def __init__(self, stages: Sequence[ov.CompiledModel], state: Sequence[str], scene: Scene, pending: int) -> None:
        self._seen = 0
        self._slots: deque[tuple[Floats, list[ov.InferRequest]]] = deque()
        shapes = {part: list(stages[0].output(state_port(part)).shape) for part in state}
        states = [
            {part: ov.Tensor(np.zeros(shape, np.float32)) for part, shape in shapes.items()}
            for _ in range(CLIP_LENGTH + pending)
        ]
        for at, own in enumerate(states):
            tensors = {name: ov.Tensor(array) for name, array in scene.inputs().items()}
            tensors |= {state_port(part): tensor for part, tensor in own.items()}
            for age in range(CONTEXT):
                tensors |= {history_port(age, part): tensor for part, tensor in states[at - CONTEXT + age].items()}
            self._slots.append((tensors[THRESHOLDS].data, [_bound_request(stage, tensors) for stage in stages]))

    def __call__(self, image: Image, thresholds: Floats) -> Pending | None:
        own_thresholds, requests = self._slots[0]
        self._slots.rotate(-1)
        own_thresholds[:] = thresholds
        first, *later = requests
        first.infer({FRAME_PORT: image[None]}, share_inputs=True, share_outputs=True)
        self._seen += 1
        if self._seen <= CONTEXT:
            return None
        for request in later:
            request.start_async()
        return partial(_answer, requests[-1])

    def forget(self) -> None:
        self._seen = 0


def _bound_request(stage: ov.CompiledModel, tensors: dict[str, ov.Tensor]) -> ov.InferRequest:
    request = stage.create_infer_request()
    for port in (*stage.inputs, *stage.outputs):
        for name in port.names & tensors.keys():
            request.set_tensor(port, tensors[name])
    return request


def _answer(request: ov.InferRequest) -> Answer:
    request.wait()
    score, psnr, anomaly_map = (request.get_output_tensor(at).data for at in range(len(Answer._fields)))
    return Answer(score.item(), psnr.item(), anomaly_map[0, 0].copy())
