"""Time every interface beside the plain version, in one run, on an otherwise idle CPU.

python benchmarks/speed.py datasets/ucsd results/TransAnomaly/UCSDped/UCSDped2/latest/weights/lightning/model.ckpt
"""

import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import psutil
import torch
from anomalib.data import UCSDped
from anomalib.engine import Engine
from jsonargparse import auto_cli
from plain import Plain, seconds
from runs import table
from timing import QUIET, Stopwatch

from anomalib_transanomaly import DemoScene, Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.settings import CONTEXT
from anomalib_transanomaly.training.schedule import has_bf16
from anomalib_transanomaly.video import VideoWriter, open_video

FRAMES = 600
ROUNDS = 5
LARGE = {"720p": (1280, 720), "1080p": (1920, 1080)}
Rows = Iterator[tuple[str, str]]


class Benchmark:
    """Each method yields rows of the table. Files go to the working folder."""

    def __init__(self, ucsd: Path, checkpoint: Path) -> None:
        self.ucsd = ucsd
        self.checkpoint = checkpoint
        self.plain = Plain()
        self.plain.frame_s(1, warm_up=False)  # warms it up
        self.plain_times: list[float] = []
        clips = sorted((ucsd / "UCSDped2/Test").glob("Test???"))
        self.images = list(islice((frame.image for clip in clips for frame in open_video(clip).frames()), FRAMES))
        self.film("small.mp4", FRAMES, (360, 240))
        self.film("long.mp4", 10 * FRAMES, (360, 240))
        for name, size in LARGE.items():
            self.film(f"{name}.mp4", FRAMES // 3, size)
        self.fast = self.export(checkpoint)

    def film(self, name: str, length: int, size: tuple[int, int]) -> None:
        """Write Ped2's test frames as H.264."""
        with VideoWriter(Path(name), 10) as writer:
            for image in islice(cycle(self.images), length):
                writer.write(cv2.resize(image, size))

    def export(self, checkpoint: Path, compression: str | None = None, data: Any = None) -> Path:
        """Export to OpenVINO."""
        root = f"export{len(list(Path().glob('export*')))}"
        options = {"ckpt_path": checkpoint, "compression_type": compression, "datamodule": data}
        return Engine().export(TransAnomaly(), "openvino", root, **options)

    def ratio(self, frame_s: Callable[[], float], rounds: int = ROUNDS) -> str:
        """Spell the time for each frame. The work takes turns with plain, since a shared machine's speed drifts."""
        plain, work = np.transpose([(self.plain.frame_s(1, warm_up=False), frame_s()) for _ in range(rounds)])
        self.plain_times += plain.tolist()
        low, median, high = np.percentile(plain / work, [0, 50, 100])
        return f"{1000 * np.median(work):.1f} ms, {median:.3g}x plain ({low:.3g} to {high:.3g})"

    def file_timer(self, model: Path, video: str, **options: Any) -> Callable[[], float]:
        """Return what measures the time for each score of a file."""
        detector, length = Detector.load(model, **options), open_video(video).count_frames() - CONTEXT
        next(detector.score(video))  # compiles it
        return lambda: seconds(lambda: deque(detector.score(video), 0), 1, warm_up=False) / length

    def engine_s(self, method: Callable[..., object], **data: Any) -> float:
        """Return the time for each frame of a test or a prediction."""
        watch = Stopwatch()
        method(Engine(callbacks=[watch], **QUIET), TransAnomaly(), ckpt_path=self.checkpoint, **data)
        return watch.scoring_s / watch.frames

    def push_times(self, detector: Detector, count: int) -> np.ndarray:
        """Return the time of each push, once the detector is warm."""
        images = islice(cycle(self.images), count + 5)
        return np.array([seconds(partial(detector.push, image), 1, warm_up=False) for image in images][5:])

    def fast_export(self) -> Rows:
        """The fast preset on OpenVINO."""
        yield "`fast` export, file to scores", self.ratio(self.file_timer(self.fast, "small.mp4"))
        yield "the same in f32", self.ratio(self.file_timer(self.fast, "small.mp4", precision="f32"))
        int8 = self.export(self.checkpoint, "int8_ptq", UCSDped(self.ucsd))
        yield "the same with `int8_ptq`", self.ratio(self.file_timer(int8, "small.mp4"))
        DemoScene("demo").prepare_data()
        yield "`fast` export, a short colour file", self.ratio(self.file_timer(self.fast, "demo/test/1_running.mp4"))
        detector = Detector.load(self.fast)
        yield "`fast` export, `Detector.push`", self.ratio(lambda: self.push_times(detector, FRAMES // 2).mean())
        times = self.push_times(detector, 2 * FRAMES)
        yield "its 99th-percentile latency", f"{np.percentile(times, 99) / np.median(times):.2f}x the median"

        for name in LARGE:
            yield f"`fast` export, a {name} file", self.ratio(self.file_timer(self.fast, f"{name}.mp4"))

    def score_command(self, video: str, *options: str) -> tuple[float, float, float]:
        """Run the command. Return the seconds to its first score and to its end, and its peak memory in MB."""
        with TemporaryDirectory() as output:
            started, first_s, peak = time.perf_counter(), 0.0, 0
            command = [Path(sys.executable).with_name("transanomaly"), "score", self.fast, video, "--output", output]
            process, table = psutil.Popen([*command, *options], stdout=subprocess.DEVNULL), Path(output, "scores.csv")
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                if not first_s and table.exists() and table.read_text().count("\n") > 5:
                    first_s = time.perf_counter() - started
                time.sleep(0.05)
            return first_s, time.perf_counter() - started, peak / 1e6

    def command(self) -> Rows:
        """``transanomaly score``."""
        first_s, short_s, short_mb = self.score_command("small.mp4")
        yield "`transanomaly score`, start to first score", f"{first_s:.2f} s"
        _, video_s, _ = self.score_command("small.mp4", "--video=true")
        yield "with `--video true`", f"{video_s / short_s:.2f}x the time"
        _, long_s, long_mb = self.score_command("long.mp4")
        yield (
            "a video 10 times as long",
            f"{long_s / short_s:.1f}x the time; {long_mb:.0f} MB against {short_mb:.0f} MB",
        )

    def fast_checkpoint(self) -> Rows:
        """The fast preset on torch."""
        yield "`fast` checkpoint, `Detector`", self.ratio(self.file_timer(self.checkpoint, "small.mp4"))
        test_s = partial(self.engine_s, Engine.test, datamodule=UCSDped(self.ucsd))
        yield "`fast` checkpoint, test on Ped2 with metrics and pictures", self.ratio(test_s, 3)
        predict_s = partial(self.engine_s, Engine.predict, dataset=VideoFile("small.mp4"))
        yield "`fast` checkpoint, predict", self.ratio(predict_s, 3)
        for at in range(8):  # in several files, so that the run has to go on decoding
            Path("large").mkdir(exist_ok=True)
            shutil.copy("1080p.mp4", f"large/{at}.mp4")
        for name, data in {"UCSD frames": UCSDped(self.ucsd), "1080p H.264": VideoFolder("large")}.items():
            watch = Stopwatch()
            Engine(callbacks=[watch], max_steps=100, limit_val_batches=1, **QUIET).fit(
                TransAnomaly("fast"), datamodule=data
            )
            yield (
                f"waiting for data in the first 100 iterations, decoding included, {name}",
                f"{watch.waiting_share():.1%} of the time",
            )

    def paper(self) -> Rows:
        """The paper preset. Its weights are barely trained, which does not change its speed."""
        self.film("short.mp4", 40, (360, 240))
        watch = Stopwatch()
        engine = Engine(callbacks=[watch], max_steps=3, **QUIET)
        engine.fit(TransAnomaly(), datamodule=VideoFolder("short.mp4"))
        tuned_s = watch.iteration_s()
        yield (
            f"`paper`, a training iteration at batch 4, in {'bf16' if has_bf16(torch.device('cpu')) else 'fp32'}",
            f"{tuned_s:.1f} s, {self.plain.iteration_s(4, 1) / tuned_s:.2f}x plain in fp32",
        )
        exported = self.export(engine.best_model_path)
        variants = {"f32": (exported, "f32")}
        if has_bf16(torch.device("cpu")):
            variants["bf16"] = (exported, "auto")
        variants["`int8_ptq`"] = (self.export(engine.best_model_path, "int8_ptq", VideoFolder("short.mp4")), "auto")
        for name, (path, precision) in variants.items():
            detector = Detector.load(path, precision=precision)
            self.push_times(detector, 0)
            push_s = partial(seconds, partial(detector.push, self.images[0]), 2, warm_up=False)
            yield f"`paper` export, {name}", self.ratio(push_s)


def main(
    ucsd: Path, checkpoint: Path, parts: tuple[str, ...] = ("fast_export", "command", "fast_checkpoint", "paper")
) -> None:
    """Print the speed table.

    Args:
        ucsd: The UCSD data set.
        checkpoint: The fast preset, trained on Ped2.
        parts: The groups of rows to measure.
    """
    paths = ucsd.resolve(), checkpoint.resolve()
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        benchmark = Benchmark(*paths)
        rows = [row for part in parts for row in getattr(benchmark, part)()]
    if times := benchmark.plain_times:
        rows.insert(
            0, ("plain", f"{1000 * np.median(times):.0f} ms ({1000 * min(times):.0f} to {1000 * max(times):.0f})")
        )
    cpu = torch.cpu.get_capabilities()  # needs a recent torch
    features = [
        name for name in ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_bf16") if cpu.get(name)
    ]
    print(f"{cpu['cpu_name']}, {torch.get_num_threads()} threads, {', '.join(features)}\n")
    print(table(("Work", "Measured"), rows))


if __name__ == "__main__":
    auto_cli(main)
