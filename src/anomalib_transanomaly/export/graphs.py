"""The two OpenVINO graphs, spliced from the same pieces so that compression treats them alike."""

import numpy as np
import torch
from anomalib.data import InferenceBatch

from anomalib_transanomaly.scene import level_name
from anomalib_transanomaly.scoring.post_processor import Scores
from anomalib_transanomaly.scoring.scorer import Scorer, preceding
from anomalib_transanomaly.scoring.stages import Stage, clip_values, encoding_stages, scoring_stages
from anomalib_transanomaly.settings import CLIP_LENGTH, CONTEXT
from anomalib_transanomaly.storage.manifest import FRAME_PORT, Manifest, history_port, state_port
from anomalib_transanomaly.storage.openvino_runtime import ov
from anomalib_transanomaly.torch_model import signed, windows

from .pieces import Shape, Tracer, assemble, keep_in_f32, parameter, protect_marks, splice
from .tracing import example_frames

Size = tuple[int, int] | None  # the height and width of the frames, if they are fixed


class Graphs:
    """A scorer as OpenVINO pieces.

    Attributes:
        run_pieces: From a run of resized frames in [-1, 1], named ``frame``, and the scene's inputs, to its scores.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        parts = scorer.model.generator, scorer.post_processor
        tracer = Tracer(scorer, {"frame": signed(scorer.model.resize(example_frames()))})
        to_previous = tracer.trace(Stage(lambda values: {"previous": preceding(values["frame"])}))
        self._encoding = tracer.trace(*encoding_stages(*parts))
        state = {name: part for name, part in tracer.values.items() if name != "previous"}
        self._state_shapes = {name: (1, *part.shape[1:]) for name, part in state.items()}

        tracer = Tracer(scorer, state)
        to_clips = tracer.trace(Stage(lambda values: clip_values(windows(values, CLIP_LENGTH))))
        scene = {name: torch.from_numpy(array) for name, array in scorer.scene.inputs().items()}
        clips = {name: tracer.values[name] for name in to_clips[0].outputs}
        tracer = Tracer(scorer, clips | scene, {name: array.shape for name, array in scene.items()})
        self._scoring = tracer.trace(*scoring_stages(*parts))
        self._scores = {name: tracer.values[name] for name in Scores._fields}
        self.run_pieces = [*to_previous, *self._encoding, *to_clips, *self._scoring]

    @property
    def manifest(self) -> Manifest:
        """The step graph's."""
        return Manifest(self.scorer.scene, list(self._state_shapes))

    def clip_graph(self, size: Size) -> ov.Model:
        """Return the graph from N consecutive float frames (N, 3, H, W) to anomalib's outputs for N - 4.

        anomalib's inferencer feeds one input, so here the scene's inputs are constants of the same names.
        """
        frames = parameter("input", (-1, 3, *(size or (-1, -1))))
        scene = {
            name: ov.opset13.constant(each, name=name).output(0) for name, each in self.scorer.scene.inputs().items()
        }
        to_outputs = Tracer(self.scorer, self._scores).trace(
            Stage(lambda values: self.scorer.outputs(values)._asdict())
        )
        resized = self._resized(frames, example_frames(size), (-1, 3, -1, -1), (0, 1, 2, 3))
        wires = splice([*self.run_pieces, *to_outputs], {"frame": resized, **scene})
        return protect_marks(assemble({name: wires[name] for name in InferenceBatch._fields}, [frames]))

    def step_graph(self, size: Size) -> ov.Model:
        """Return the graph for one uint8 frame (1, H, W, 3), whose ports the manifest names.

        It takes the frame, the scene and the last four frames' states. It returns the fields of ``Scores``, each
        cue's map and the frame's state.
        """
        manifest = self.manifest
        frame = parameter(FRAME_PORT, (1, *(size or (-1, -1)), 3), np.uint8)
        scene = {name: parameter(name, array.shape) for name, array in manifest.scene.inputs().items()}
        history = [
            {part: parameter(history_port(age, part), self._state_shapes[part]) for part in manifest.state}
            for age in range(CONTEXT)
        ]
        example = example_frames()[:1].permute(0, 2, 3, 1).to(torch.uint8).contiguous()
        resized = self._resized(frame, example, (1, -1, -1, 3), (0, 3, 1, 2))
        wires = splice(self._encoding, {"frame": resized, "previous": history[-1]["frame"]})
        state = {part: wires[part] for part in manifest.state}
        wires = splice(self._scoring, clip_values([*history, state]) | scene)

        levels = [level_name(cue.name) for cue in self.scorer.post_processor.all_cues()]
        outputs = {name: wires[name] for name in (*Scores._fields, *levels) if name in wires}
        outputs |= {state_port(part): wire for part, wire in state.items()}
        return assemble(outputs, [frame, *scene.values(), *(wire for each in history for wire in each.values())])

    def _resized(self, frames: ov.Output, example: torch.Tensor, shape: Shape, axes: tuple[int, ...]) -> ov.Output:
        """Return the model's frames, given any of this shape, whose ``axes`` are count, channel, height and width."""

        def resize(values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            return {"frame": signed(self.scorer.model.resize(values["input"].permute(axes)))}

        pieces = Tracer(self.scorer, {"input": example}, {"input": shape}).trace(Stage(resize))
        resized = splice(pieces, {"input": frames})["frame"]
        # Where it does not know the shapes, OpenVINO rewrites more nodes, and they lose their mark.
        keep_in_f32(known := ov.opset13.reshape(resized, [shape[0], *self._state_shapes["frame"][1:]], False))
        return known.output(0)
