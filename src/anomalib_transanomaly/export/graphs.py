"""The two OpenVINO graphs, assembled from the same traced pieces so that compression treats them alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anomalib_transanomaly.formats import CHECKSUM_KEY, METADATA_KEY, ModelInfo, weights_checksum
from anomalib_transanomaly.openvino_runtime import ov
from anomalib_transanomaly.post_processor import Scores
from anomalib_transanomaly.presets import CONTEXT
from anomalib_transanomaly.scorer import Scorer
from anomalib_transanomaly.torch_model import preceding, split_run

from .tracing import example_frames, tracing

Shape = Sequence[int]  # -1 where an axis may vary


def is_network(node: ov.Node) -> bool:
    """Tell the generator's layers, which may lose precision, from the resize and the scoring, which may not."""
    return ".generator." in node.get_friendly_name()


class Graphs:
    """A scorer as OpenVINO models.

    Attributes:
        encoder: From resized frames, and the frames before them, to their encoding.
        judge: From the thresholds and the encodings of five frames to the fields of ``Scores``, then ``raw``.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        model = scorer.model
        small = model.resize(example_frames())
        with torch.no_grad():
            self._encoding = model.encode_run(small)
        self._parts = len(self._encoding)
        self.encoder = self._trace(model.encode, [small, small.clone()])
        self._preceding = self._trace(lambda frames: [preceding(frames)], [small])
        self._split = self._trace(lambda *encoding: _flat(split_run(list(encoding))), self._encoding)
        clip = [part.clone() for part in _flat(split_run(self._encoding))]
        thresholds = scorer.post_processor.thresholds.clone()
        self.judge = self._trace(self._judge, [thresholds, *clip], {0: thresholds.shape})

    def _judge(self, thresholds: Tensor, *parts: Tensor) -> list[Tensor]:
        *context, target = (list(parts[at : at + self._parts]) for at in range(0, len(parts), self._parts))
        comparison = self.scorer.model.compare(context, target)
        return [*self.scorer.post_processor(comparison, thresholds), self.scorer.post_processor.raw(comparison)]

    def encoder_inputs(self, small: np.ndarray) -> list[np.ndarray]:
        """Return what the encoder takes for a run of resized frames."""
        return [small, preceding(torch.from_numpy(small)).numpy()]

    def judge_inputs(self, encoding: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return what the judge takes for an encoded run."""
        parts = _flat(split_run([torch.from_numpy(part) for part in encoding]))
        return [self.scorer.post_processor.thresholds.numpy(), *(part.numpy() for part in parts)]

    def clip_graph(self, output_names: Sequence[str], size: tuple[int, int] | None) -> ov.Model:
        """Return the graph from N consecutive float frames (N, 3, H, W) to anomalib's outputs for N - 4."""
        resize = self._trace(
            lambda x: [self.scorer.model.resize(x)], [example_frames(size)], {0: (-1, 3, *(size or (-1, -1)))}
        )
        frames = _parameter("input", resize.input(0).partial_shape, np.float32)
        small = _call(resize, [frames])
        encoding = _call(self.encoder, [*small, *_call(self._preceding, small)])
        thresholds = ov.opset13.constant(self.scorer.post_processor.thresholds.numpy()).output(0)
        scores = _call(self.judge, [thresholds, *_call(self._split, encoding)])[: len(Scores._fields)]
        example = self.scorer.post_processor(self.scorer.model.compare_run(self._encoding))
        outputs = _call(self._trace(lambda *fields: self.scorer.outputs(Scores(*fields)), example), scores)
        return _assemble(dict(zip(output_names, outputs, strict=True)), [frames])

    def step_graph(self) -> ov.Model:
        """Return the graph from (frame, thresholds, *history) to (score, psnr, anomaly_map, *encoding).

        The frame is uint8 (1, H, W, 3), and the history is the encodings of the last four frames, oldest first.
        """
        example = example_frames()[:1].permute(0, 2, 3, 1).to(torch.uint8).contiguous()
        resize = self._trace(
            lambda x: [self.scorer.model.resize(x.permute(0, 3, 1, 2))], [example], {0: (1, -1, -1, 3)}
        )
        frame = _parameter("frame", resize.input(0).partial_shape, np.uint8)
        thresholds = _parameter("thresholds", [2], np.float32)
        history = [
            _parameter(f"history_{age}_{at}", [1, *part.shape[1:]], np.float32)
            for age in range(CONTEXT)
            for at, part in enumerate(self._encoding)
        ]
        (small,) = _call(resize, [frame])
        small = ov.opset13.reshape(small, [1, *self._encoding[0].shape[1:]], False).output(0)  # static from here on
        encoding = _call(self.encoder, [small, history[-self._parts]])
        scores = dict(zip(Scores._fields[:3], _call(self.judge, [thresholds, *history, *encoding]), strict=False))
        return _assemble(
            scores | {f"encoding_{at}": part for at, part in enumerate(encoding)}, [frame, thresholds, *history]
        )

    def _trace(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], shapes: dict[int, Shape] | None = None
    ) -> ov.Model:
        """Convert a function of the scorer's modules. Inputs have any batch size unless ``shapes`` says otherwise."""
        declared = [ov.PartialShape(list((shapes or {}).get(at, (-1, *x.shape[1:])))) for at, x in enumerate(inputs)]
        with tracing():
            traced = torch.jit.trace(_Function(self.scorer, function), tuple(inputs), check_trace=False)
            return ov.convert_model(traced, example_input=tuple(inputs), input=declared, share_weights=False)


def save(graph: ov.Model, info: ModelInfo, path: Path) -> None:
    """Write a graph with our metadata, which holds the checksum of the weights as they are written."""
    graph.set_rt_info(info.to_json(), METADATA_KEY)
    ov.save_model(graph, path, compress_to_fp16=False)
    graph.set_rt_info(weights_checksum(path), CHECKSUM_KEY)
    ov.save_model(graph, path, compress_to_fp16=False)


class _Function(nn.Module):
    def __init__(self, scorer: Scorer, function: Callable[..., Sequence[Any]]) -> None:
        super().__init__()
        self.scorer = scorer
        self.function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def _flat(encodings: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [part for encoding in encodings for part in encoding]


def _parameter(name: str, shape: Any, dtype: type) -> ov.Output:
    output = ov.opset13.parameter(ov.PartialShape(shape), dtype, name=name).output(0)
    output.set_names({name})
    return output


def _call(piece: ov.Model, inputs: Sequence[ov.Output]) -> list[ov.Output]:
    """Splice a copy of a piece onto ``inputs``, and return its outputs."""
    piece = piece.clone()
    for node in piece.get_ops():
        for output in node.outputs():
            output.set_names(set())  # pieces number their tensors alike
    for parameter, source in zip(piece.get_parameters(), inputs, strict=True):
        for consumer in parameter.output(0).get_target_inputs():
            consumer.replace_source_output(source)
    return [result.input_value(0) for result in piece.get_results()]


def _assemble(outputs: dict[str, ov.Output], inputs: Sequence[ov.Output]) -> ov.Model:
    graph = ov.Model(list(outputs.values()), [each.get_node() for each in inputs], "TransAnomaly")
    graph.validate_nodes_and_infer_types()
    for output, name in zip(graph.outputs, outputs, strict=True):
        output.set_names({name})
    for node in graph.get_ops():
        if not is_network(node):
            node.get_rt_info()["precise_0"] = ""  # stays in f32 where the runtime picks bf16 or f16
    return graph
