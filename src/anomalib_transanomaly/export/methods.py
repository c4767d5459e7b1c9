"""The methods that ``Engine.export`` calls."""

from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from anomalib.data import AnomalibDataModule
from anomalib.deploy import CompressionType

from anomalib_transanomaly import checkpoint, host
from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.formats import METADATA_KEY, step_graph_path
from anomalib_transanomaly.presets import Settings
from anomalib_transanomaly.saving import replacing, save_torch
from anomalib_transanomaly.scorer import Scorer

from .tracing import example_frames, tracing

OUTPUT_NAMES = ("pred_score", "pred_label", "anomaly_map", "pred_mask")


class ExportMethods:
    """Replaces anomalib's exports, which probe the model with a single image.

    Every export takes N consecutive frames (N, 3, H, W) and returns N - 4 results.
    """

    def to_torch(self, export_root: Path | str, model_file_name: str = "model") -> Path:
        """Write ``weights/torch/model.pt`` for ``TorchInferencer``."""
        scorer, settings, _ = _prepared(self)
        path = Path(export_root, "weights", "torch", f"{model_file_name}.pt")
        save_torch({"model": checkpoint.PickledScorer(scorer, settings, path.name)}, path)
        return path

    def to_onnx(
        self,
        export_root: Path | str,
        model_file_name: str = "model",
        input_size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> Path:
        """Write ``weights/onnx/model.onnx``. It takes frames of any size unless ``input_size`` fixes one."""
        import onnx

        scorer, *_ = _prepared(self)
        path = Path(export_root, "weights", "onnx", f"{model_file_name}.onnx")
        axes = {"input": {0: "frames"} if input_size else {0: "frames", 2: "height", 3: "width"}}
        options: dict[str, Any] = {
            "input_names": ["input"],
            "output_names": list(OUTPUT_NAMES),
            "dynamic_axes": axes | {name: {0: "scored"} for name in OUTPUT_NAMES},
            "opset_version": 18,
            "dynamo": False,  # torch.export cannot follow the resize's factor through any frame size
        }
        traced: Any = BytesIO()
        with tracing():
            torch.onnx.export(scorer, (example_frames(input_size),), traced, **options | kwargs)
        graph = onnx.load_from_string(traced.getvalue())
        onnx.helper.set_model_props(graph, {METADATA_KEY: scorer.info.to_json()})
        with replacing(path) as staged:
            onnx.save(graph, staged)
        return path

    def to_openvino(
        self,
        export_root: Path | str,
        model_file_name: str = "model",
        input_size: tuple[int, int] | None = None,
        compression_type: CompressionType | None = None,
        datamodule: AnomalibDataModule | None = None,
        metric: Any = None,  # noqa: ARG002
        task: Any = None,  # noqa: ARG002
        max_drop: float = 0.01,
        ov_kwargs: dict[str, Any] | None = None,  # noqa: ARG002
        onnx_kwargs: dict[str, Any] | None = None,  # noqa: ARG002
    ) -> Path:
        """Write ``weights/openvino/model.xml`` for ``OpenVINOInferencer``, and its step graph for ``Detector``.

        ``INT8_ACQ`` keeps the mean change of held-out normal frames' scores under ``max_drop``; it reads no labels.
        """
        from .compression import compress
        from .graphs import Graphs, save

        scorer, _, footage = _prepared(self, datamodule)
        graphs = Graphs(scorer)
        compression = CompressionType(compression_type) if compression_type else None
        if compression:
            compress(graphs, compression, footage, max_drop)
        clip_graph, step_graph = graphs.clip_graph(OUTPUT_NAMES, input_size), graphs.step_graph()
        path = Path(export_root, "weights", "openvino", f"{model_file_name}.xml")
        with replacing(path) as staged:
            save(clip_graph, scorer.info, staged)
            save(step_graph, scorer.info, step_graph_path(staged))
        return path


def _prepared(
    model: Any, datamodule: AnomalibDataModule | None = None
) -> tuple[Scorer, Settings, NormalFootage | None]:
    """Return a calibrated copy of the model's scorer on the CPU, its settings, and any normal video."""
    if not model.model.trained_steps:
        raise model.uncalibrated_error()
    call = host.export_call()
    datamodule = datamodule or call.get("datamodule")
    scorer, settings = deepcopy(model.scorer).cpu(), model.settings
    if (asked := call.get("model", model)) is not model:
        settings = checkpoint.overridden(settings, asked.overrides)
        scorer = checkpoint.rebuilt_scorer(scorer.state_dict(), model.settings, settings)
    footage = None
    if datamodule is not None:
        source = host.as_footage(datamodule)
        source.prepare_data()
        footage = source.normal_footage(model.reading)
    if not scorer.is_calibrated:
        if footage is None:
            raise model.uncalibrated_error()
        scorer.calibrate(footage)
    return scorer.eval().requires_grad_(False), settings, footage
