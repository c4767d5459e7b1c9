"""Running a checkpoint."""

from pathlib import Path

import numpy as np
import torch

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import THRESHOLDS, Floats, Scene
from anomalib_transanomaly.scoring.scorer import History, Scorer
from anomalib_transanomaly.storage.checkpoint import load_scorer, read_checkpoint
from anomalib_transanomaly.video import Image

from .backend import Answer, Pending, Step


class TorchBackend:
    """A checkpoint's modules, in fp32 on one device."""

    def __init__(self, path: Path, device: str) -> None:
        chosen = _torch_device(device)
        scorer = load_scorer(read_checkpoint(path), path)
        self.scene = scorer.scene
        self.scorer = scorer.to(chosen)

    def start(self, scene: Scene, *, reads_ahead: bool = False) -> Step:  # noqa: ARG002
        """Begin a stream. A GPU works on until an answer is asked for."""
        return TorchStep(self.scorer, scene)


def _torch_device(name: str) -> torch.device:
    """Take torch's names and OpenVINO's, in any letter case."""
    spelled = name.lower().removeprefix("auto:").replace("gpu", "cuda").replace(".", ":")
    if spelled == "auto":
        spelled = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=spelled).item()
    except (RuntimeError, AssertionError, ImportError):
        found = "cpu and cuda" if torch.cuda.is_available() else "no CUDA GPU, only cpu"
        raise UsageError(f"The device is {name}, but torch finds {found}") from None
    return torch.device(spelled)


class TorchStep:
    """One stream's history, and its scene on the scorer's device."""

    def __init__(self, scorer: Scorer, scene: Scene) -> None:
        self._scorer = scorer
        self._device = scorer.model.trained_steps.device
        self._history = History()
        self._thresholds = scene.thresholds
        self._scene = {name: torch.from_numpy(array).to(self._device) for name, array in scene.inputs().items()}

    @torch.inference_mode()
    def __call__(self, image: Image, thresholds: Floats) -> Pending | None:
        """Start to score the next frame."""
        if not np.array_equal(thresholds, self._thresholds):
            self._thresholds, self._scene[THRESHOLDS] = thresholds, torch.from_numpy(thresholds).to(self._device)
        frame = torch.asarray(image, copy=None if image.flags.writeable else True).to(self._device)
        resized = self._scorer.model.resize(frame.permute(2, 0, 1)[None])
        if (values := self._scorer.advance(resized, self._history, self._scene)) is None:
            return None
        score, psnr, anomaly_map = (values[name] for name in Answer._fields)
        return lambda: Answer(score.item(), psnr.item(), anomaly_map[0, 0].cpu().numpy())

    def forget(self) -> None:
        """Drop the frames so far."""
        self._history.clear()
