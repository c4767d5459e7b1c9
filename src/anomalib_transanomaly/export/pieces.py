"""Stages of scoring as small OpenVINO models, which can be compressed one by one and spliced into graphs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from anomalib_transanomaly.scoring.stages import Stage, Values
from anomalib_transanomaly.storage.openvino_runtime import ov

from .tracing import tracing

Shape = Sequence[int]  # -1 where an axis may vary
Wires = dict[str, ov.Output]

_MARK = "precise_0"
_ARITHMETIC = {"Add": ov.opset13.add, "Subtract": ov.opset13.subtract, "Multiply": ov.opset13.multiply}


@dataclass
class Piece:
    """A traced stage, with the names of the values that it takes and adds."""

    model: ov.Model
    inputs: list[str]
    outputs: list[str]
    low_precision: bool


class Tracer:
    """Traces stages one after another, each on the example values that the ones before it left.

    Args:
        owner: The module that holds the stages' weights.
        values: Examples of the first stage's inputs.
        shapes: Of the values that are not batches of any size.
    """

    def __init__(self, owner: nn.Module, values: Values, shapes: Mapping[str, Shape] | None = None) -> None:
        self.values = {name: value.clone() for name, value in values.items()}  # a trace tells inputs by identity
        self._owner = owner
        self._shapes = shapes or {}

    def trace(self, *stages: Stage) -> list[Piece]:
        """Return a piece for each stage that adds a value."""
        pieces = []
        for stage in stages:
            names, examples = list(self.values), tuple(self.values.values())
            shapes = [ov.PartialShape(list(self._shapes.get(n, (-1, *x.shape[1:])))) for n, x in self.values.items()]
            with tracing():
                if not (added := stage.run(self.values)):
                    continue
                traced = torch.jit.trace(_Positional(self._owner, stage, names), examples, check_trace=False)
                model = ov.convert_model(traced, example_input=examples, input=shapes, share_weights=False)
            parameters = dict(zip(names, model.get_parameters(), strict=True))
            used = {name: each for name, each in parameters.items() if each.output(0).get_target_inputs()}
            model = ov.Model(model.get_results(), list(used.values()))
            pieces.append(Piece(model, list(used), list(added), stage.low_precision))
            self.values |= {name: value.clone() for name, value in added.items()}
        return pieces


class _Positional(nn.Module):
    def __init__(self, owner: nn.Module, stage: Stage, names: Sequence[str]) -> None:
        super().__init__()
        self.owner = owner
        self.stage = stage
        self.names = names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.stage.run(dict(zip(self.names, inputs, strict=True))).values())


def keep_in_f32(node: ov.Node) -> None:
    """Mark a node to stay in f32 where the runtime picks bfloat16 or f16."""
    node.get_rt_info()[_MARK] = ""


def protect_marks(graph: ov.Model) -> ov.Model:
    """Spell the marked arithmetic of a graph for any number of frames so that the runtime leaves it as it is.

    There it would replace each subtraction, and each step with a scalar, by a node without the mark.
    """
    for node in graph.get_ordered_ops():
        kind = node.get_type_name()
        if kind not in _ARITHMETIC or _MARK not in node.get_rt_info() or node.get_element_type() != ov.Type.f32:
            continue
        shape = node.get_output_partial_shape(0)
        if not len(shape) or not (last := shape[len(shape) - 1]).is_static:
            continue
        row = np.ones(last.get_length(), np.float32)
        left, right = (_widened(wire, row) for wire in node.input_values())
        if kind == "Subtract":
            kind, right = "Add", ov.opset13.multiply(right, -row)
            keep_in_f32(right)
        keep_in_f32(replacement := _ARITHMETIC[kind](left, right))
        node.output(0).replace(replacement.output(0))
    return graph


def _widened(wire: ov.Output, row: np.ndarray) -> ov.Output:
    node = wire.get_node()
    is_scalar = node.get_type_name() == "Constant" and node.data.size == 1
    return ov.opset13.constant(node.data * row).output(0) if is_scalar else wire


def splice(pieces: Iterable[Piece], wires: Wires) -> Wires:
    """Connect a copy of each piece to the wires that it names, and return all the wires."""
    for piece in pieces:
        model = piece.model.clone()
        for node in model.get_ops():
            for output in node.outputs():
                output.set_names(set())  # pieces number their tensors alike
            if not piece.low_precision:
                keep_in_f32(node)
        for parameter, name in zip(model.get_parameters(), piece.inputs, strict=True):
            for consumer in parameter.output(0).get_target_inputs():
                consumer.replace_source_output(wires[name])
        results = (result.input_value(0) for result in model.get_results())
        wires = wires | dict(zip(piece.outputs, results, strict=True))
    return wires


def parameter(name: str, shape: Shape, dtype: type = np.float32) -> ov.Output:
    """Return a named input for a graph."""
    node = ov.opset13.parameter(ov.PartialShape(list(shape)), dtype, name=name)
    keep_in_f32(node)
    node.output(0).set_names({name})
    return node.output(0)


def assemble(outputs: Wires, inputs: Iterable[ov.Output]) -> ov.Model:
    """Return the graph between these wires, with its outputs named."""
    graph = ov.Model(list(outputs.values()), [each.get_node() for each in inputs], "TransAnomaly")
    graph.validate_nodes_and_infer_types()
    for output, name in zip(graph.outputs, outputs, strict=True):
        output.set_names({name})
        keep_in_f32(output.get_node())
    return graph
