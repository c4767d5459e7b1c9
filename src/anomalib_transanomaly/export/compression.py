"""Compressing the pieces of an export that bear low precision."""

import logging
import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import torch
from anomalib.deploy import CompressionType
from torch import Tensor

from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.storage.openvino_runtime import ov
from anomalib_transanomaly.torch_model import signed
from anomalib_transanomaly.training.calibration import follow_compression

from .graphs import Graphs
from .pieces import Piece

_QUANTISATION_CLIPS = 32
Arrays = dict[str, np.ndarray]


def compress(graphs: Graphs, kind: CompressionType, footage: NormalFootage | None, max_drop: float) -> None:
    """Compress the graphs' pieces in place, and recalibrate their scorer on the result if there is normal video."""
    pieces = [piece for piece in graphs.run_pieces if piece.low_precision]
    if kind == CompressionType.FP16:
        for piece in pieces:
            _halve_weights(piece.model)
    elif kind == CompressionType.INT8:
        import nncf

        nncf.set_log_level(logging.WARNING)
        for piece in pieces:
            piece.model = nncf.compress_weights(piece.model)
    elif footage is None:
        raise UsageError(
            f"{kind.name} needs normal video to measure and recalibrate on; give the training data with --data"
        )
    else:
        _quantise(graphs, pieces, footage, max_drop if kind == CompressionType.INT8_ACQ else None)
    if footage is not None:
        raw_scores = partial(_Runner(graphs).raw_scores, batch_size=footage.spec.eval_batch_size)
        follow_compression(graphs.scorer, raw_scores, footage)


def _halve_weights(model: ov.Model) -> None:
    for node in model.get_ops():
        if node.get_type_name() == "Constant" and node.get_element_type() == ov.Type.f32 and node.data.size > 256:
            widened = ov.opset13.convert(ov.opset13.constant(node.data.astype(np.float16)), np.float32)
            for consumer in node.output(0).get_target_inputs():
                consumer.replace_source_output(widened.output(0))


class _Runner:
    """Runs the pieces as they are now, one by one and in f32."""

    def __init__(self, graphs: Graphs) -> None:
        core, config = ov.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
        self._steps = [(piece, core.compile_model(piece.model, "CPU", config)) for piece in graphs.run_pieces]
        self._scene = graphs.scorer.scene.inputs()

    def run(self, frames: Tensor, piece: Piece | None = None, stand_in: ov.CompiledModel | None = None) -> Arrays:
        """Return the values of a run of resized frames: up to ``piece``, or to the end with a ``stand_in`` for it."""
        values = {"frame": signed(frames).numpy(), **self._scene}
        for each, compiled in self._steps:
            if each is piece and stand_in is None:
                break
            outputs = (stand_in if each is piece and stand_in else compiled)([values[name] for name in each.inputs])
            values |= zip(each.outputs, outputs.to_tuple(), strict=True)
        return values

    def raw_scores(self, frames: Tensor, batch_size: int) -> Iterable[np.ndarray]:
        """Yield the raw scores and raw peaks of a run, a batch at a time."""
        for start in range(0, len(frames) - CONTEXT, batch_size):
            values = self.run(frames[start : start + CONTEXT + batch_size])
            yield np.stack([values["raw_score"], values["raw_peak"]])


def _quantise(graphs: Graphs, pieces: Sequence[Piece], footage: NormalFootage, max_drop: float | None) -> None:
    """Quantise weights and activations. With ``max_drop``, layers return to float until the scores agree again."""
    every = math.ceil(len(footage.segments) / _QUANTISATION_CLIPS)
    each = math.ceil(_QUANTISATION_CLIPS / len(footage.segments))
    clips = [
        run.frames[start : start + CLIP_LENGTH].clone()
        for at, run in enumerate(footage.held_out_runs())
        for start in np.unique(np.linspace(0, len(run.spacings) - 1, each, dtype=int))
        if at % every == 0
    ]
    in_float = _Runner(graphs)
    scores = [] if max_drop is None else [in_float.run(clip)["score"].item() for clip in clips]
    for piece in pieces:
        share = None if max_drop is None else max_drop / len(pieces)
        piece.model = _quantised(piece, _Runner(graphs), clips, scores, share)


def _quantised(
    piece: Piece, runner: _Runner, clips: Sequence[torch.Tensor], scores: Sequence[float], max_drop: float | None
) -> ov.Model:
    import nncf

    def inputs(at: int) -> list[np.ndarray]:
        values = runner.run(clips[at], piece)
        return [values[name] for name in piece.inputs]

    def agreement(compiled: ov.CompiledModel, chosen: Iterable[int]) -> tuple[float, Sequence[float]]:
        values = [1 - abs(runner.run(clips[at], piece, compiled)["score"].item() - scores[at]) for at in chosen]
        return float(np.mean(values)), values

    nncf.set_log_level(logging.WARNING)
    data = nncf.Dataset(range(len(clips)), inputs)
    if max_drop is None:
        return nncf.quantize(piece.model, data, subset_size=len(clips))
    return nncf.quantize_with_accuracy_control(
        piece.model, data, data, agreement, max_drop=max_drop, subset_size=len(clips)
    )
