"""Running an OpenVINO export's step graph."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import THRESHOLDS, Floats, Scene, level_name
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.storage.manifest import (
    FRAME_PORT,
    copy_export,
    history_port,
    read_export,
    state_port,
    weights_size,
)
from anomalib_transanomaly.storage.openvino_runtime import ov
from anomalib_transanomaly.video import Image
from anomalib_transanomaly.video.resizing import resized

from .backend import OUTPUTS, READ_AHEAD, Answer, Cores, Pending, Precision, Step

_SMALL_BYTES = 2**23  # cores that share the layers of so small a network mostly wait, and do better with a stage each


class OpenVINOBackend:
    """An export, compiled when a stream has its first frame, and shared by all streams."""

    def __init__(self, path: Path, precision: Precision, device: str, cores: Cores) -> None:
        self._core, self._path = ov.Core(), path
        self._graph, manifest = read_export(self._core, path)
        self.scene, self._state = manifest.scene, manifest.state
        self._device = "CPU" if device == "auto" else device.upper()
        self._config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY"}
        self._in_bf16: list[str] = []
        # Between quantised layers, bfloat16 only adds conversions.
        if precision == "f32" or any(node.get_type_name() == "FakeQuantize" for node in self._graph.get_ops()):
            self._config["INFERENCE_PRECISION_HINT"] = "f32"
        elif self._device == "CPU" and self._core.get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16:
            # The encoder's maps are worked out and used in bfloat16. In f32, each would be converted five times.
            self._in_bf16 = [part for part in self._state if re.fullmatch(r"map\d+", part)]
        if self._device == "CPU" and cores != "all":
            count = cv2.getNumberOfCPUs() if cores == "each" else 1
            self._config |= {"NUM_STREAMS": count, "INFERENCE_NUM_THREADS": count, "ENABLE_CPU_PINNING": False}
        is_small = self._device == "CPU" and weights_size(path) < _SMALL_BYTES
        self._gains_by_pipeline = is_small and cores == "all" and cv2.getNumberOfCPUs() > 1
        self._compiled = cache(self._compile_stages)
        self._compiling = Lock()
        if self._device != "CPU":  # only OpenVINO can tell whether it has, say, AUTO:GPU,CPU
            self._compile(ov.Model([ov.opset13.relu(port := ov.opset13.parameter([1], np.float32))], [port]))

    def start(self, scene: Scene, *, reads_ahead: bool = False, levels: bool = False) -> Step:
        """Begin a stream."""
        pipelined, cues = reads_ahead and self._gains_by_pipeline, tuple(scene.usual) if levels else ()
        outputs = (*OUTPUTS, *map(level_name, cues))

        def stages() -> list[ov.CompiledModel]:
            with self._compiling:
                return self._compiled(outputs, pipelined=pipelined)

        return _OpenVINOStep(stages, self._empty_state, scene, cues, READ_AHEAD if pipelined else 0)

    def save(self, scene: Scene, path: Path) -> None:
        """Write a copy of the export that has another scene."""
        copy_export(self._core, self._path, path, scene)

    def _empty_state(self) -> dict[str, ov.Tensor]:
        state = {}
        for part in self._state:
            kind = ov.Type.bf16 if part in self._in_bf16 else ov.Type.f32
            state[part] = ov.Tensor(kind, self._graph.input(history_port(0, part)).shape)
            state[part].data[:] = 0
        return state

    def _compile_stages(self, outputs: Sequence[str], *, pipelined: bool) -> list[ov.CompiledModel]:
        """The graph is cut after its resize, which OpenCV does faster: a state starts with the resized frame.

        With a pipeline, it is also cut where a frame is encoded, so that one is scored while the next is.
        """
        frame, *encoded = (state_port(part) for part in self._state)
        if not pipelined:
            return [self._compile(_between(self._graph, [frame], [*outputs, *encoded]))]
        encoder, rest = _between(self._graph, [frame], encoded), _between(self._graph, [frame, *encoded], outputs)
        # Pinned, both would take the first cores.
        half = {"ENABLE_CPU_PINNING": False, "INFERENCE_NUM_THREADS": cv2.getNumberOfCPUs() // 2}
        with ThreadPoolExecutor() as pool:
            return list(pool.map(partial(self._compile, **half), (encoder, rest)))

    def _compile(self, graph: ov.Model, **config: object) -> ov.CompiledModel:
        names = [name for part in self._in_bf16 for name in _ports(part)]
        try:
            return self._core.compile_model(_with_bf16_ports(graph, names), self._device, self._config | config)
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise UsageError(
                f"OpenVINO cannot run this export on the device {self._device}; it finds {found}"
            ) from error


def _ports(part: str) -> list[str]:
    return [state_port(part), *(history_port(age, part) for age in range(CONTEXT))]


def _with_bf16_ports(graph: ov.Model, names: Sequence[str]) -> ov.Model:
    changes = ov.preprocess.PrePostProcessor(graph)
    for ports, change in ((graph.inputs, changes.input), (graph.outputs, changes.output)):
        for at, port in enumerate(ports):
            if not port.names.isdisjoint(names):
                change(at).tensor().set_element_type(ov.Type.bf16)
    return changes.build()


def _between(graph: ov.Model, given: Sequence[str], outputs: Sequence[str]) -> ov.Model:
    """Return a copy of the graph with these outputs alone, in which the ``given`` outputs have become inputs."""
    graph = graph.clone()
    parameters = [port.get_node() for port in graph.inputs if FRAME_PORT not in port.names]
    results = [graph.output(name).get_node() for name in outputs]
    for wire in [graph.output(name).get_node().input_value(0) for name in given]:
        parameters.append(ov.opset13.parameter(wire.partial_shape, np.float32))
        wire.replace(parameters[-1].output(0))  # it takes the name too
    return ov.Model(results, parameters)


class _OpenVINOStep:
    """A ring of slots, each of which reads its history straight from the states of the four before it.

    The first stage runs in the caller's thread, and any second one in the background.
    """

    def __init__(
        self,
        stages: Callable[[], list[ov.CompiledModel]],
        empty_state: Callable[[], dict[str, ov.Tensor]],
        scene: Scene,
        cues: Sequence[str],
        ahead: int,
    ) -> None:
        self.ahead = ahead
        self._stages, self._cues = stages, cues
        self._seen = 0
        self._requests: deque[list[ov.InferRequest]] = deque()
        self._slots: deque[dict[str, ov.Tensor]] = deque()
        inputs = {name: ov.Tensor(array) for name, array in scene.inputs().items()}
        states = [empty_state() for _ in range(CLIP_LENGTH + ahead)]
        self._frame_port = state_port(next(iter(states[0])))
        for at, own in enumerate(states):
            tensors = inputs | {THRESHOLDS: ov.Tensor(scene.thresholds)}
            tensors |= {state_port(part): tensor for part, tensor in own.items()}
            for age in range(CONTEXT):
                tensors |= {history_port(age, part): tensor for part, tensor in states[at - CONTEXT + age].items()}
            self._slots.append(tensors)

    def __call__(self, image: Image, thresholds: Floats) -> Pending | None:
        if not self._requests:
            stages = self._stages()
            self._requests = deque([_bound_request(stage, tensors) for stage in stages] for tensors in self._slots)
        frame = self._slots[0][self._frame_port].data[0]
        np.subtract(2 * resized(image, frame.shape[-1], len(frame)), 1, out=frame)
        self._slots[0][THRESHOLDS].data[:] = thresholds
        first, *later = requests = self._requests[0]
        self._slots.rotate(-1)
        self._requests.rotate(-1)
        first.infer(share_outputs=True)
        self._seen += 1
        if self._seen <= CONTEXT:
            return None
        for request in later:
            request.start_async()
        return partial(_answer, requests[-1], self._cues)

    def forget(self) -> None:
        self._seen = 0


def _bound_request(stage: ov.CompiledModel, tensors: dict[str, ov.Tensor]) -> ov.InferRequest:
    request = stage.create_infer_request()
    for port in (*stage.inputs, *stage.outputs):
        for name in port.names & tensors.keys():
            request.set_tensor(port, tensors[name])
    return request


def _answer(request: ov.InferRequest, cues: Sequence[str]) -> Answer:
    request.wait()
    score, psnr, anomaly_map, *levels = (request.get_output_tensor(at).data for at in range(len(OUTPUTS) + len(cues)))
    by_cue = {cue: level.copy() for cue, level in zip(cues, levels, strict=True)}
    return Answer(score.item(), psnr.item(), anomaly_map[0, 0].copy(), by_cue)
