"""Running a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import THRESHOLDS, Floats, Scene, level_name
from anomalib_transanomaly.scoring.scorer import History, Scorer
from anomalib_transanomaly.storage.checkpoint import load_scorer, read_checkpoint, write_checkpoint
from anomalib_transanomaly.video import Image
from anomalib_transanomaly.video.resizing import resized

from .backend import OUTPUTS, READ_AHEAD, Answer, Cores, Pending, Step


class TorchBackend:
    """A checkpoint's modules, in fp32 on one device."""

    def __init__(self, path: Path, device: str, cores: Cores) -> None:
        chosen, self._path = _torch_device(device), path
        if cores != "all":
            torch.set_num_threads(1)
        scorer = load_scorer(read_checkpoint(path), path)
        self.scene = scorer.scene
        self.scorer = scorer.to(chosen)

    def start(self, scene: Scene, *, reads_ahead: bool = False, levels: bool = False) -> Step:
        """Begin a stream. A GPU works on until an answer is asked for."""
        return TorchStep(self.scorer, scene, READ_AHEAD if reads_ahead else 0, list(scene.usual) if levels else [])

    def save(self, scene: Scene, path: Path) -> None:
        """Write a copy of the checkpoint that has another scene."""
        scorer = load_scorer(checkpoint := read_checkpoint(self._path), self._path)
        scorer.post_processor.adopt(scene)
        checkpoint["state_dict"] |= scorer.state_dict()
        write_checkpoint(checkpoint, path)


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

    def __init__(self, scorer: Scorer, scene: Scene, ahead: int = 0, cues: Sequence[str] = ()) -> None:
        self.ahead = ahead
        self._scorer, self._cues = scorer, cues
        self._device = scorer.model.trained_steps.device
        self._history = History()
        self._thresholds = scene.thresholds
        self._scene = {name: torch.from_numpy(array).to(self._device) for name, array in scene.inputs().items()}

    @torch.inference_mode()
    def __call__(self, image: Image, thresholds: Floats) -> Pending | None:
        """Start to score the next frame."""
        if not np.array_equal(thresholds, self._thresholds):
            self._thresholds, self._scene[THRESHOLDS] = thresholds, torch.from_numpy(thresholds).to(self._device)
        resize = self._scorer.model.resize
        frame = torch.from_numpy(resized(image, resize.size, resize.channels)).to(self._device)
        if (values := self._scorer.advance(frame[None], self._history, self._scene)) is None:
            return None
        score, psnr, anomaly_map = (values[name] for name in OUTPUTS)
        levels = {cue: values[level_name(cue)].numpy(force=True) for cue in self._cues}
        return lambda: Answer(score.item(), psnr.item(), anomaly_map[0, 0].cpu().numpy(), levels)

    def forget(self) -> None:
        """Drop the frames so far."""
        self._history.clear()
