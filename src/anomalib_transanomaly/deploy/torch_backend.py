"""Running a checkpoint."""

from pathlib import Path

import torch

from anomalib_transanomaly.checkpoint import load_for_scoring, read_checkpoint
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.torch_model import History
from anomalib_transanomaly.video import Image

from .backend import Answer, Floats, Pending, Step


class TorchBackend:
    """A checkpoint's modules, in fp32 on one device."""

    def __init__(self, path: Path, device: str) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise UsageError(f"The device is {device}, but torch finds no CUDA GPU")
        self._device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
        self._scorer = load_for_scoring(read_checkpoint(path), path).to(self._device)
        self.info = self._scorer.info

    def start(self, thresholds: Floats, *, reads_ahead: bool = False) -> Step:  # noqa: ARG002
        """Begin a stream. A GPU works on until an answer is asked for."""
        model, post_processor = self._scorer.model, self._scorer.post_processor
        history = History()
        levels = torch.from_numpy(thresholds).to(self._device)

        @torch.inference_mode()
        def step(image: Image) -> Pending | None:
            frame = torch.asarray(image, copy=None if image.flags.writeable else True).to(self._device)
            comparison = model.advance(model.resize(frame.permute(2, 0, 1)[None]), history)
            if comparison is None:
                return None
            scores = post_processor(comparison, levels)
            return lambda: Answer(scores.score.item(), scores.psnr.item(), scores.anomaly_map[0, 0].cpu().numpy())

        return step
