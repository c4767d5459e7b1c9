"""The methods that ``Engine.export`` calls."""

from collections.abc import Callable
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from anomalib.data import AnomalibDataModule, InferenceBatch
from anomalib.deploy import CompressionType

from anomalib_transanomaly.checkpoint import load_for_scoring
from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.host.calls import engine_arguments
from anomalib_transanomaly.host.export_folder import export_folder
from anomalib_transanomaly.host.stock_data import as_footage
from anomalib_transanomaly.scoring.scorer import Scorer
from anomalib_transanomaly.storage import checkpoint
from anomalib_transanomaly.storage.formats import METADATA_KEY
from anomalib_transanomaly.storage.saving import replacing
from anomalib_transanomaly.training.calibration import calibrate
from anomalib_transanomaly.training.module import CalibratedModule

from .tracing import example_frames, tracing


class ExportMethods(CalibratedModule):
    """Replaces anomalib's exports, which probe the model with a single image.

    Every export takes N consecutive frames (N, 3, H, W) and returns N - 4 results.
    """

    def to_torch(self, export_root: Path | str, model_file_name: str = "model") -> Path:
        """Write ``weights/torch/model.pt`` for ``TorchInferencer``."""
        scorer, _ = self._scorer_to_export()
        name = f"{model_file_name}.pt"
        content = {"state_dict": scorer.state_dict(), **checkpoint.metadata(self.settings, scorer.post_processor)}
        modules = sorted({type(part).__module__ for part in (scorer.post_processor, *scorer.post_processor.all_cues())})
        with export_folder(export_root, "torch") as folder:
            checkpoint.write_checkpoint({"model": _PickledScorer(content, name, modules)}, folder / name)
        return folder / name

    def to_onnx(  # type: ignore[override]  # anomalib's signature, which replaces Lightning's
        self,
        export_root: Path | str,
        model_file_name: str = "model",
        input_size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> Path:
        """Write ``weights/onnx/model.onnx``. It takes frames of any size unless ``input_size`` fixes one."""
        import onnx

        from anomalib_transanomaly.storage.manifest import Manifest

        scorer, _ = self._scorer_to_export()
        axes = {"input": {0: "frames"} if input_size else {0: "frames", 2: "height", 3: "width"}}
        options: dict[str, Any] = {
            "input_names": ["input"],
            "output_names": list(InferenceBatch._fields),
            "dynamic_axes": axes | {name: {0: "scored"} for name in InferenceBatch._fields},
            "opset_version": 18,
            "dynamo": False,  # torch.export cannot follow the resize's factor through any frame size
        }
        traced: Any = BytesIO()
        with tracing():
            torch.onnx.export(scorer, (example_frames(input_size),), traced, **options | kwargs)
        graph = onnx.load_from_string(traced.getvalue())
        onnx.helper.set_model_props(graph, {METADATA_KEY: Manifest(scorer.scene, []).to_json()})
        with export_folder(export_root, "onnx") as folder, replacing(folder / f"{model_file_name}.onnx") as staged:
            onnx.save(graph, staged)
        return folder / staged.name

    def to_openvino(
        self,
        export_root: Path | str,
        model_file_name: str = "model",
        input_size: tuple[int, int] | None = None,
        compression_type: CompressionType | None = None,
        datamodule: AnomalibDataModule | None = None,
        metric: object = None,
        task: object = None,
        max_drop: float = 0.01,
        ov_kwargs: dict[str, Any] | None = None,
        onnx_kwargs: dict[str, Any] | None = None,
    ) -> Path:
        """Write ``weights/openvino/model.xml`` for ``OpenVINOInferencer``, and its step graph for ``Detector``.

        ``INT8_ACQ`` keeps the mean change of held-out normal frames' scores under ``max_drop``; it reads no labels.
        """
        from anomalib_transanomaly.storage.manifest import write_export

        from .compression import compress
        from .graphs import Graphs

        own_metric = (
            engine_arguments("export") is None and metric
        )  # the Engine makes one up, and has checked the user's
        unused = {"metric": own_metric, "task": task, "ov_kwargs": ov_kwargs, "onnx_kwargs": onnx_kwargs}
        if name := next((name for name, value in unused.items() if value), None):
            raise UsageError(f"{name} has no use in TransAnomaly's OpenVINO export; leave it out")
        scorer, footage = self._scorer_to_export(datamodule)
        graphs = Graphs(scorer)
        if compression_type:
            compress(graphs, CompressionType(compression_type), footage, max_drop)
        both = graphs.clip_graph(input_size), graphs.step_graph(input_size)
        with export_folder(export_root, "openvino") as folder:
            write_export(path := folder / f"{model_file_name}.xml", *both, graphs.manifest)
        return path

    def _scorer_to_export(self, datamodule: AnomalibDataModule | None = None) -> tuple[Scorer, NormalFootage | None]:
        """Return a calibrated copy of the scorer on the CPU, and any normal video."""
        if not self.model.trained_steps:
            raise self.uncalibrated_error()
        scorer, footage = deepcopy(self.scorer).cpu(), None
        # The Engine passes the data on to the OpenVINO export alone.
        if datamodule := datamodule or (engine_arguments("export") or {}).get("datamodule"):
            source = as_footage(datamodule)
            source.prepare_data()
            footage = source.normal_footage(self.clip_spec)
        if not scorer.is_calibrated:
            if footage is None:
                raise self.uncalibrated_error()
            calibrate(scorer, footage)
        return scorer.eval().requires_grad_(False), footage


class _PickledScorer:
    """Unpickles as a scorer built from settings and weights, so that a torch export outlives changes to our classes."""

    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return load_for_scoring, self._arguments
