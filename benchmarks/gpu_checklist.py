"""Everything that needs a GPU to check. Run the three parts in order; the third resumes where it stopped.

python benchmarks/gpu_checklist.py agreement datasets/ucsd datasets/avenue
python benchmarks/gpu_checklist.py speed datasets/ucsd [--compile true]
python benchmarks/gpu_checklist.py paper datasets/ucsd --scene UCSDped2 --minutes 8
"""

import csv
import os
import subprocess
import sys
from collections.abc import Sequence
from datetime import timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from anomalib.data import UCSDped
from anomalib.deploy import OpenVINOInferencer
from anomalib.engine import Engine
from jsonargparse import auto_cli
from lightning.pytorch.callbacks import Timer
from plain import Plain, seconds
from timing import QUIET, Stopwatch

from anomalib_transanomaly import TransAnomaly
from anomalib_transanomaly.scoring.scorer import History

TOLERANCE_DB = {"32-true": 0.01, "bf16-mixed": 0.2, "16-mixed": 0.2}


def anomalib(*arguments: object, gpu: bool) -> None:
    """Run the stock command, with TF32 off."""
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"} | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
    command = [Path(sys.executable).with_name("anomalib"), arguments[0], "--model=TransAnomaly", *arguments[1:]]
    subprocess.run(list(map(str, command)), env=environment, check=True)


def psnr_column(root: str, folder: str) -> np.ndarray:
    """Read the PSNRs that a test wrote."""
    with next(Path(root).rglob(f"{folder}/scores.csv")).open() as file:
        return np.array([float(row["psnr"]) for row in csv.DictReader(file) if row["psnr"]])


class Countdown(Timer):
    """Lightning's timer, which here starts afresh in a resumed run."""

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        """Forget the earlier runs' time."""


class Checklist:
    """Everything that needs a GPU to check.

    Args:
        device: ``cpu`` rehearses the checklist, and measures nothing about a GPU.
        settings: Of the model, in place of each preset's.
    """

    def __init__(self, device: str = "cuda", settings: dict[str, Any] | None = None) -> None:
        self.device = device
        self.settings = settings or {}

    def agreement(
        self,
        ucsd: Path,
        avenue: Path,
        steps: int = 50,
        presets: Sequence[str] = ("paper", "fast"),
        precisions: Sequence[str] = tuple(TOLERANCE_DB),
    ) -> None:
        """Train in each precision, then test and export the checkpoint with the GPU hidden."""
        lines = []
        for (data, root), preset, precision in product(
            {"UCSDped": ucsd, "Avenue": avenue}.items(), presets, precisions
        ):
            gap, runs = self._compare(data, root, preset, precision, steps)
            verdict = "ok" if runs and gap <= TOLERANCE_DB[precision] else "FAILED"
            lines.append(f"{verdict}: {data}, {preset}, {precision}: PSNR within {gap:.4f} dB of the CPU's")
        print(*lines, sep="\n")
        sys.exit(any(line.startswith("FAILED") for line in lines))

    def speed(self, ucsd: Path, steps: int = 300, compile: bool = False) -> None:
        """Time the paper preset beside the plain version. The aim on an H100: 1,500 frames a second, and an hour."""
        plain = Plain(self.device, **self.settings)
        plain_frame_s, plain_iteration_s = plain.frame_s(50), plain.iteration_s(4, 20)
        watch = Stopwatch()
        model = TransAnomaly(**self.settings, eval_batch_size=64, compile=compile, visualizer=False)
        with TemporaryDirectory() as folder:
            options = {"accelerator": self.device, "devices": 1, "precision": "bf16-mixed", "max_steps": steps}
            Engine(default_root_dir=folder, callbacks=[watch], **options, **QUIET).train(
                model, datamodule=UCSDped(ucsd)
            )
        scorer, history = model.scorer.to(self.device), History()
        frames = torch.rand(model.settings.eval_batch_size, *plain.shape, device=self.device)
        with torch.inference_mode(), torch.autocast(self.device, torch.bfloat16):
            batch_s = seconds(lambda: scorer.advance(frames, history), 10)
        print(f"a test, with decoding, metrics and pictures: {watch.frames / watch.scoring_s:.0f} frames a second")
        print(f"scoring: {len(frames) / batch_s:.0f} frames a second; plain {1 / plain_frame_s:.0f}")
        print(f"100,000 iterations: {watch.iteration_s() / 0.036:.2f} h; plain {plain_iteration_s / 0.036:.2f} h")
        print(f"waiting for data: {watch.waiting_share():.0%}")

    def paper(
        self, ucsd: Path, scene: str = "UCSDped2", minutes: float = 8, output: Path = Path("results/paper")
    ) -> None:
        """Train the paper preset for some more minutes, and print the last checkpoint's AUROCs."""
        last = output / "TransAnomaly/UCSDped" / scene / "latest/weights/lightning/model.ckpt"
        countdown = Countdown(timedelta(minutes=minutes))
        engine = Engine(default_root_dir=output, accelerator=self.device, devices=1, callbacks=[countdown])
        resumed = last.resolve() if last.exists() else None
        (metrics,) = engine.train(TransAnomaly(**self.settings), datamodule=UCSDped(ucsd, scene), ckpt_path=resumed)
        print(f"{scene} after {engine.trainer.global_step} iterations: {metrics}")

    def _compare(self, data: str, root: Path, preset: str, precision: str, steps: int) -> tuple[float, bool]:
        """Return how far the CPU's PSNR is from the device's, and whether the export runs."""
        with TemporaryDirectory() as folder:
            common = (f"--data={data}", f"--data.root={root}", f"--default_root_dir={folder}")
            model = (f"--model.{name}={value}" for name, value in {"preset": preset, **self.settings}.items())
            trainer = {"accelerator": self.device, "devices": 1, "precision": precision, "max_steps": steps}
            anomalib(
                "train", *common, *model, *(f"--trainer.{name}={each}" for name, each in trainer.items()), gpu=True
            )
            checkpoint = f"--ckpt_path={next(Path(folder).rglob('model.ckpt'))}"
            anomalib("test", *common, checkpoint, "--trainer.limit_test_batches=2", gpu=False)  # 1 would mean 100%
            anomalib("export", checkpoint, "--export_type=openvino", f"--export_root={folder}", gpu=False)
            inferencer = OpenVINOInferencer(Path(folder, "weights/openvino/model.xml"), "CPU")
            runs = np.isfinite(inferencer.predict(np.zeros((5, 240, 360, 3), np.uint8)).pred_score).all()
            on_cpu = psnr_column(folder, "test-2")
            print(f"Frames scored on the CPU: {len(on_cpu)}")
            return np.abs(psnr_column(folder, "test")[: len(on_cpu)] - on_cpu).max(), bool(runs)


if __name__ == "__main__":
    auto_cli(Checklist)
