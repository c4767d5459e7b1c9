"""Small inputs that tests make, and ways to run the real commands."""

import csv
import os
import re
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import PIL.Image
import scipy.io
import torch
from anomalib.cli.cli import AnomalibCLI
from anomalib.deploy import OpenVINOInferencer, TorchInferencer
from anomalib.engine import Engine

from anomalib_transanomaly import TransAnomaly

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = REPOSITORY.parent / "shared" / "data"
BIN = Path(sys.executable).parent
MODEL = ("--model", "TransAnomaly")
RUNS = Path("results/TransAnomaly/VideoFolder")
WEIGHTS = "weights/lightning/model.ckpt"

TINY = {"image_size": 64, "widths": (16, 16), "dim": 16}
TINY_PAPER = {
    "image_size": 32,
    "widths": (4, 8),
    "dim": 8,
    "num_heads": 2,
    "discriminator_widths": (4, 8),
    "window_size": 16,
    "window_stride": 8,
}
WIDTH, HEIGHT = 96, 64
EVENT = range(25, 40)
EVENT_BOX = (60, 36, 84, 60)


def flags(settings):
    return [f"--model.{name}={list(value) if isinstance(value, tuple) else value}" for name, value in settings.items()]


def engine(**options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return Engine(**quiet | options)


def command(*arguments):
    """Run the stock command line in this process."""
    return AnomalibCLI([str(argument) for argument in arguments])


def fit(data, steps=3, model=None, **options):
    run = engine(max_steps=steps, **options)
    run.fit(model or TransAnomaly("fast", **TINY), datamodule=data)
    return Path(run.best_model_path)


def infer(path, frames):
    if path.suffix == ".pt":
        return TorchInferencer(path, "cpu").predict(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255)
    return OpenVINOInferencer(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).predict(frames)


def scene(length, seed=0, event=(), step=1.0, moments=None):
    """A blob that drifts to and fro along the top. During ``event``, ``EVENT_BOX`` is full of noise."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    phase = rng.uniform(0, 2 * np.pi)
    frames = []
    for at in range(length):
        x = WIDTH / 2 + 35 * np.sin(phase + (at * step if moments is None else moments[at]) / 25)
        blob = np.exp(-((columns - x) ** 2 + (rows - 16) ** 2) / 40)
        frame = (60 + columns / 2)[..., None] + blob[..., None] * (140, 120, 60) + rng.normal(0, 1, (HEIGHT, WIDTH, 1))
        if at in event:
            x1, y1, x2, y2 = EVENT_BOX
            frame[y1:y2, x1:x2] = rng.integers(0, 255, (6, 6, 1)).repeat(4, 0).repeat(4, 1)
        frames.append(frame.clip(0, 255).astype(np.uint8))
    return np.stack(frames)


def scene_at(times, seed=0, event_s=(0, 0)):
    """The scene as a camera sees it at these times. The models learn it at 10 frames a second."""
    event = [at for at, time_s in enumerate(times) if event_s[0] <= time_s < event_s[1]]
    return scene(len(times), seed, event, moments=10 * np.asarray(times))


def write_video(path, frames, rate=10, codec="libx264", pix_fmt="yuv420p", times=None, prepare=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w", **options) as container:
        x264 = {"crf": "10", "mbtree": "0"}  # repeatable, as in VideoWriter
        stream = container.add_stream(codec, Fraction(rate), x264 if codec == "libx264" else {})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pix_fmt
        context.bit_rate = 2_000_000
        if times is not None:
            context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for at, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(times[at] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(folder, frames, name="{:03d}.png"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for at, pixels in enumerate(frames, start=1):
        PIL.Image.fromarray(pixels).save(folder / name.format(at))
    return folder


def decode(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def scores_of(rows, video=""):
    return np.array([float(row["score"]) for row in rows if row["score"] and row["video"].endswith(video)])


def start(command, *arguments, under=(), **environment):
    return subprocess.Popen(
        [*under, BIN / command, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )


def run(command, *arguments, status=0, **options):
    """Run an installed command and return what it printed."""
    return finish(start(command, *arguments, **options), status)


def finish(process, status=0):
    with process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)


def in_browser(page, script, value):
    """Open a page in Chromium, run a script in it, and return a value once all has loaded."""
    probe = Path(page).with_name("probe.html")
    added = f"<script>{script}; onload = () => document.title = {value}</script></body>"
    probe.write_text(Path(page).read_text().replace("</body>", added))
    options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *options.split(), "--disable-component-update", *as_root, "--user-data-dir=profile"]
    shown = subprocess.run(
        [*command, "--dump-dom", probe.resolve().as_uri()], capture_output=True, text=True, timeout=120
    )
    return re.search("<title>(.*)</title>", shown.stdout)[1]


def ucsd_layout(category, label_file=False):
    root = Path("ucsd", category)
    grey = scene(60, event=EVENT)[..., 0]
    write_frames(root / "Train/Train001", scene(40)[..., 0], "{:03d}.tif")
    masks = np.zeros_like(grey)
    masks[EVENT, 1, 1] = 255  # vanishes when resized
    masks[EVENT[:5], 36:60, 60:84] = 255
    for clip in ("Test001", "Test002"):
        write_frames(root / "Test" / clip, grey, "{:03d}.tif")
    write_frames(root / "Test/Test001_gt", masks, "frame{:03d}.bmp")
    for junk in (".DS_Store", "Test001/._001.tif", "Test001_gt/._frame001.bmp", f"{category}.m~"):
        (root / "Test" / junk).write_text("junk")
    if label_file:
        (root / f"Test/{category}.m").write_text("x{end+1}.gt_frame = [26:40];\nx{end+1}.gt_frame = [6:7, 59:60];\n")
    return root


def avenue_layout():
    write_video("avenue/training_videos/01.avi", scene(40), codec="mpeg4")
    write_video("avenue/testing_videos/01.avi", scene(60, event=EVENT), codec="mpeg4")
    cells = np.empty((1, 60), object)
    for at in range(60):
        cells[0, at] = np.zeros((64, 96), np.uint8)
        cells[0, at][36:60, 60:84] = at in EVENT
    Path("avenue/ground_truth_demo/testing_label_mask").mkdir(parents=True)
    scipy.io.savemat("avenue/ground_truth_demo/testing_label_mask/1_label.mat", {"volLabel": cells})
    return Path("avenue")
