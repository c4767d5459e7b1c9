"""Compressing an export's networks. The resize and the scoring stay in f32."""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from anomalib.deploy import CompressionType

from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.openvino_runtime import ov
from anomalib_transanomaly.presets import CLIP_LENGTH, CONTEXT

from .graphs import Graphs, is_network

_QUANTISATION_CLIPS = 32
_F32 = {"INFERENCE_PRECISION_HINT": "f32"}


def compress(graphs: Graphs, kind: CompressionType, footage: NormalFootage | None, max_drop: float) -> None:
    """Compress the graphs' pieces in place, and recalibrate their scorer on the result if there is normal video."""
    if kind == CompressionType.FP16:
        for piece in (graphs.encoder, graphs.judge):
            _halve_weights(piece)
    elif kind == CompressionType.INT8:
        import nncf

        graphs.encoder, graphs.judge = (
            nncf.compress_weights(piece, ignored_scope=_outside_network(piece))
            for piece in (graphs.encoder, graphs.judge)
        )
    elif footage is None:
        raise UsageError(
            f"{kind.name} needs normal video to measure and recalibrate on; give the training data with --data"
        )
    else:
        _quantise(graphs, footage, max_drop if kind == CompressionType.INT8_ACQ else None)
    if footage is not None:
        _recalibrate(graphs, footage)


def _halve_weights(piece: ov.Model) -> None:
    for node in piece.get_ops():
        if node.get_type_name() == "Constant" and node.get_element_type() == ov.Type.f32 and node.data.size > 256:
            consumers = node.output(0).get_target_inputs()
            if all(is_network(consumer.get_node()) for consumer in consumers):
                widened = ov.opset13.convert(ov.opset13.constant(node.data.astype(np.float16)), np.float32)
                for consumer in consumers:
                    consumer.replace_source_output(widened.output(0))


def _outside_network(piece: ov.Model) -> Any:
    import nncf

    nncf.set_log_level(logging.WARNING)  # or it lists every one of them
    names = [
        node.get_friendly_name()
        for node in piece.get_ops()
        if not is_network(node) and node.get_type_name() != "Constant"
    ]
    return nncf.Scope(names=names, validate=False)


def _compile(piece: ov.Model) -> ov.CompiledModel:
    return ov.Core().compile_model(piece, "CPU", _F32)


def _quantise(graphs: Graphs, footage: NormalFootage, max_drop: float | None) -> None:
    """Quantise weights and activations. With ``max_drop``, layers return to float until the scores agree again."""
    import nncf

    every = math.ceil(len(footage.segments) / _QUANTISATION_CLIPS)
    each = math.ceil(_QUANTISATION_CLIPS / len(footage.segments))
    clips = [
        frames[start : start + CLIP_LENGTH].numpy().copy()
        for at, frames in enumerate(footage.held_out_stretches())
        for start in np.unique(np.linspace(0, len(frames) - CLIP_LENGTH, each, dtype=int))
        if at % every == 0
    ]
    encoder_inputs = [graphs.encoder_inputs(clip) for clip in clips]
    float_judge = _compile(graphs.judge)

    def judge_inputs(encoder: ov.CompiledModel, at: int) -> list[np.ndarray]:
        return graphs.judge_inputs(encoder(encoder_inputs[at]).to_tuple())

    encoder = _compile(graphs.encoder)
    float_scores = [float_judge(judge_inputs(encoder, at))[0].item() for at in range(len(clips))]

    def quantised(piece: ov.Model, inputs: Any, score: Any) -> ov.Model:
        data = nncf.Dataset(range(len(clips)), inputs)
        options = {"subset_size": len(clips), "ignored_scope": _outside_network(piece)}
        if max_drop is None:
            return nncf.quantize(piece, data, **options)

        def agreement(compiled: ov.CompiledModel, chosen: Iterable[int]) -> tuple[float, Sequence[float]]:
            values = [1 - abs(score(compiled, at) - float_scores[at]) for at in chosen]
            return float(np.mean(values)), values

        return nncf.quantize_with_accuracy_control(piece, data, data, agreement, max_drop=max_drop / 2, **options)

    graphs.encoder = quantised(
        graphs.encoder,
        encoder_inputs.__getitem__,
        lambda compiled, at: float_judge(judge_inputs(compiled, at))[0].item(),
    )
    encoder = _compile(graphs.encoder)
    graphs.judge = quantised(
        graphs.judge,
        lambda at: judge_inputs(encoder, at),
        lambda compiled, at: compiled(judge_inputs(encoder, at))[0].item(),
    )


def _recalibrate(graphs: Graphs, footage: NormalFootage) -> None:
    """Take the threshold from the compressed networks' own scores, so that the false-alarm rate still holds."""
    encoder, judge = _compile(graphs.encoder), _compile(graphs.judge)
    size = footage.reading.eval_batch_size
    raw = []
    for frames in footage.held_out_stretches():
        for start in range(0, len(frames) - CONTEXT, size):
            encoding = encoder(graphs.encoder_inputs(frames[start : start + CONTEXT + size].numpy())).to_tuple()
            raw.append(judge(graphs.judge_inputs(encoding)).to_tuple()[-1])
    graphs.scorer.post_processor.calibrate(torch.from_numpy(np.concatenate(raw, axis=1)))
