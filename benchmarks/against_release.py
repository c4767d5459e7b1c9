"""Time this checkout beside an earlier release, taking turns. Each trains, exports and scores with its own defaults.

git worktree add ../release 39eec69
python benchmarks/against_release.py ../release/src datasets/ucsd [--quiet_video FILE]
"""

import json
import os
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from jsonargparse import auto_cli
from runs import spread, table

from anomalib_transanomaly.video import VideoWriter, open_video

BIN = Path(sys.executable).parent
FAST = ("--model=TransAnomaly", "--model.preset=fast", "--seed_everything=0", "--trainer.enable_progress_bar=false")
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
Rows = Iterator[tuple[str, str, str, str]]

# These use only what the first release documents. Each prints its seconds last.
_SCORE = """
import json, sys, time
from anomalib_transanomaly import Detector

model, video, options = sys.argv[1:]
detector = Detector.load(model, **json.loads(options))
next(detector.score(video))
cpu, wall = time.process_time(), time.perf_counter()
count = sum(1 for _ in detector.score(video))
print((time.process_time() - cpu) / count, (time.perf_counter() - wall) / count)
"""
_TEST_WITHOUT_NETWORK = """
import sys, time, torch
from anomalib.data import UCSDped
from anomalib.engine import Engine
from anomalib_transanomaly import TransAnomaly

class Stubbed(TransAnomaly):
    answers = {}

    def test_step(self, batch, *arguments, **options):
        if (count := len(batch.image)) not in self.answers:
            done = super().test_step(batch, *arguments, **options)
            names = "pred_score pred_label anomaly_map pred_mask psnr raw_score prediction".split()
            self.answers[count] = {name: getattr(done, name) for name in names}
        vars(batch).update(self.answers[count])
        return batch

started = time.perf_counter()
Engine(enable_progress_bar=False).test(Stubbed(), datamodule=UCSDped(sys.argv[1]), ckpt_path=sys.argv[2])
print(time.perf_counter() - started)
"""


class Version:
    """Runs commands with the code in ``source``, in a folder of its own."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.folder = folder
        self._environment = os.environ | {"PYTHONPATH": str(source.resolve())}
        scripts = tomllib.loads((source.parent / "pyproject.toml").read_text())["project"]["scripts"]
        self._main = "from {} import {} as main; main()".format(*scripts["transanomaly"].split(":"))
        folder.mkdir(parents=True, exist_ok=True)

    def start(self, command: str, *arguments: object, **environment: str) -> subprocess.Popen[str]:
        """Start an installed command."""
        command_line = [BIN / command, *map(str, arguments)]
        return subprocess.Popen(
            command_line, cwd=self.folder, env=self._environment | environment, stdout=subprocess.PIPE, text=True
        )

    def run(self, command: str, *arguments: object, **environment: str) -> str:
        """Return the last line that a command prints."""
        process = self.start(command, *arguments, **environment)
        output, _ = process.communicate()
        if process.returncode:
            raise RuntimeError(output)
        return output.strip().rpartition("\n")[2]

    def train_s(self, name: str, *data: str, **environment: str) -> list[float]:
        """Time the whole command that trains the fast preset."""
        started = time.perf_counter()
        self.run("anomalib", "fit", *FAST, *data, f"--default_root_dir={name}", **environment)
        return [time.perf_counter() - started]

    def checkpoint(self, name: str) -> Path:
        """Return the last checkpoint of a training."""
        return next((self.folder / name).glob("**/v*/weights/lightning/model.ckpt"))

    def export(self, name: str) -> Path:
        """Return its OpenVINO export."""
        if not (path := self.folder / name / "weights/openvino/model.xml").exists():
            places = f"--ckpt_path={self.checkpoint(name)}", f"--export_root={name}"
            self.run("anomalib", "export", "--model=TransAnomaly", "--export_type=openvino", *places)
        return path

    def frame_ms(self, name: str, video: Path, **options: object) -> list[float]:
        """Return the CPU time and the time on the clock for each frame of a file."""
        printed = self.run("python", "-c", _SCORE, self.export(name), video, json.dumps(options))
        return [1000 * float(each) for each in printed.split()]

    def first_row_s(self, video: Path) -> list[float]:
        """Time ``transanomaly score`` until it has written a score."""
        with TemporaryDirectory() as output:
            model, started, rows = self.export("ped2"), time.perf_counter(), Path(output, "scores.csv")
            with self.start("python", "-c", self._main, "score", model, video, "--output", output) as process:
                while not (rows.exists() and rows.read_text().count("\n") > 5):
                    if process.poll() is not None:
                        raise RuntimeError("transanomaly score ended without writing a score")
                    time.sleep(0.01)
                process.kill()
                return [time.perf_counter() - started]


def compared(names: list[str], old: Callable[[], list[float]], new: Callable[[], list[float]], turns: int) -> Rows:
    """Yield a row for each of the values that the two measure."""
    times = np.array([(old(), new()) for _ in range(turns)])
    for name, (before, now) in zip(names, times.transpose(2, 1, 0), strict=True):
        yield name, f"{np.median(before):.3g}", f"{np.median(now):.3g}", spread(before / now, ".2f")


def filmed(ucsd: Path, path: Path, length: int, size: tuple[int, int]) -> Path:
    """Write Ped2's test frames as H.264."""
    images = (frame.image for clip in sorted(ucsd.glob("UCSDped2/Test/Test???")) for frame in open_video(clip).frames())
    with VideoWriter(path, 10) as writer:
        for image in islice(images, length):
            writer.write(cv2.resize(image, size))
    return path


def main(
    release: Path,
    ucsd: Path,
    output: Path = Path("results/against_release"),
    parts: tuple[str, ...] = ("training", "avx2", "scoring", "test", "paper"),
    quiet_video: Path | None = None,
    turns: int = 5,
) -> None:
    """Print the table.

    Args:
        release: The ``src`` folder of the earlier release.
        ucsd: The UCSD data set.
        output: Where models are kept. ``scoring`` and ``test`` use those of ``training``.
        parts: The groups of rows to measure.
        quiet_video: One in which little happens, to score with ``skip_quiet``.
        turns: How often each is timed. A training is timed once.
    """
    ucsd, output = ucsd.resolve(), output.resolve()
    old, new = Version(release, output / "release"), Version(Path(__file__).parents[1] / "src", output / "now")
    ped2, rows = ("--data=UCSDped", f"--data.root={ucsd}"), []

    def both(names: list[str], measure: Callable[[Version], list[float]], turns: int = turns) -> None:
        rows.extend(compared(names, partial(measure, old), partial(measure, new), turns))

    def per_frame(name: str) -> list[str]:
        return [f"{name}, CPU ms a frame", "the same, ms on the clock"]

    if "training" in parts:
        both(["`anomalib fit` on Ped2, s"], lambda each: each.train_s("ped2", *ped2), 1)
    if "avx2" in parts:
        fp32 = "--trainer.precision=32-true"
        both(["the same in fp32 with AVX2 alone, s"], lambda each: each.train_s("avx2", *ped2, fp32, **AVX2), 1)
    if "scoring" in parts:
        small, large = (
            filmed(ucsd, output / "small.mp4", 900, (360, 240)),
            filmed(ucsd, output / "large.mp4", 240, (1920, 1080)),
        )
        both(per_frame("a busy 360x240 file"), lambda each: each.frame_ms("ped2", small))
        both(per_frame("a 1080p file"), lambda each: each.frame_ms("ped2", large))
        both(["`transanomaly score`, start to first score, s"], lambda each: each.first_row_s(small))
    if "test" in parts:
        stubbed = ("python", "-c", _TEST_WITHOUT_NETWORK, ucsd)
        both(
            ["a test on Ped2 without the network, s"],
            lambda each: [float(each.run(*stubbed, each.checkpoint("ped2")))],
            2,
        )
    if "paper" in parts:
        short = filmed(ucsd, output / "short.mp4", 16, (360, 240))
        for each in (old, new):
            data = ("--data=VideoFolder", f"--data.normal_dir={short}", "--default_root_dir=paper")
            each.run("anomalib", "fit", "--model=TransAnomaly", "--model.batch_size=1", "--trainer.max_steps=1", *data)
        both(per_frame("the `paper` export"), lambda each: each.frame_ms("paper", short), 2)
    if quiet_video:
        for each in (old, new):  # what a frame costs does not depend on the weights
            data = ("--data=VideoFolder", f"--data.normal_dir={quiet_video.resolve()}", "--trainer.limit_val_batches=8")
            each.train_s("quiet", *data, "--trainer.max_steps=5")
        without, skipping = (partial(each.frame_ms, "quiet", quiet_video.resolve()) for each in (old, new))
        rows.extend(
            compared(per_frame("a quiet file, with `skip_quiet`"), without, partial(skipping, skip_quiet=True), 1)
        )
    print(table(("Work", "The release", "Now", "Speed over the release's"), rows))


if __name__ == "__main__":
    auto_cli(main)
