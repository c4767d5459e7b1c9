"""Kills, full disks, read-only folders and inputs past the limits, on real processes."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from lightning.pytorch import Callback

from anomalib_transanomaly import Detector, TransAnomaly
from anomalib_transanomaly.errors import UsageError
from support import MODEL, RUNS, TINY, TINY_PAPER, WEIGHTS, contents, engine, flags, read_rows, run, start

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and setpriv")

# Root may write anywhere until it gives up its capabilities.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
TRAIN = ("anomalib", "train", *MODEL, "--model.preset=fast", *flags(TINY), "--trainer.accelerator=cpu")
KILLED_IN_THE_THIRD_SAVE = """
import io, os, signal, sys, torch
from anomalib.engine import Engine
from anomalib_transanomaly import TransAnomaly, VideoFolder
from anomalib_transanomaly.host import run_checkpoint

run_checkpoint._SAVE_EVERY_S, run_checkpoint._MAX_SAVING_SHARE = 0, 1e9
save = torch.save

def save_half(checkpoint, file):
    save(checkpoint, whole := io.BytesIO())
    if checkpoint["global_step"] == 3:
        file.write(whole.getvalue()[: whole.tell() // 2])
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    file.write(whole.getvalue())

torch.save = save_half
model = TransAnomaly(**eval(sys.argv[1]), schedule="linear", learning_rate=1e-3)
Engine(max_steps=6, accelerator="cpu").fit(model, datamodule=VideoFolder(sys.argv[2]))
"""
# Every way out of a Python process goes through these events.
OFFLINE = """
import sys

def refuse(event, arguments):
    if event in {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request"}:
        print("NETWORK", event, arguments, flush=True)
        raise OSError("offline")

sys.addaudithook(refuse)
print("watching the network", flush=True)
"""


@pytest.fixture
def fill_disk():
    """From the call on, writing a file fails after 20 kB."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def full(work):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
        try:
            return work()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return full


def test_a_kill_during_a_save_keeps_the_last_checkpoint_and_training_resumes_from_it(yard, yard_data):
    run("python", "-c", KILLED_IN_THE_THIRD_SAVE, TINY_PAPER, yard / "normal", status=-signal.SIGKILL)
    (path,) = (RUNS / "v0").rglob("*.ckpt")
    assert len(list(Detector.load(path).score(yard / "test/quiet.mp4"))) == 26
    seen = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            steps = [next(iter(each.state.values()))["step"].item() for each in trainer.optimizers]
            seen.append([trainer.global_step, *steps, *(each.param_groups[0]["lr"] for each in trainer.optimizers)])

    engine(callbacks=[Watch()]).fit(TransAnomaly(), datamodule=yard_data, ckpt_path=path)
    falling = {step: (1 - (step - 1) / 6) / 0.95 for step in range(3, 7)}
    np.testing.assert_allclose(seen, [[step] * 3 + [1e-3 * share, 1e-4 * share] for step, share in falling.items()])


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_a_usable_model(data, yard, stop):
    process = start(*TRAIN, *data, "--trainer.max_steps=1000000")
    next(line for line in process.stdout if "generator_loss=" in line)
    process.send_signal(getattr(signal, stop))
    with process:
        output, _ = process.communicate(timeout=120)
    assert "Traceback" not in output
    assert str((RUNS / "v0" / WEIGHTS).resolve()) in output
    assert len(list(Detector.load(RUNS / "v0" / WEIGHTS).score(yard / "test/quiet.mp4"))) == 26


def test_a_full_disk_keeps_the_last_checkpoint(yard_data, fill_disk, monkeypatch):
    monkeypatch.setattr("anomalib_transanomaly.host.run_checkpoint._SAVE_EVERY_S", 0)
    monkeypatch.setattr("anomalib_transanomaly.host.run_checkpoint._MAX_SAVING_SHARE", 1e9)
    save = torch.save
    monkeypatch.setattr(
        torch, "save", lambda c, file: fill_disk(lambda: save(c, file)) if c["global_step"] == 2 else save(c, file)
    )
    with pytest.raises(UsageError, match=r"model\.ckpt: cannot be saved \(File too large\)"):
        engine(max_steps=4).fit(TransAnomaly("fast", **TINY), datamodule=yard_data)
    (path,) = contents(RUNS / "v0/weights")
    assert torch.load(path)["global_step"] == 1


@pytest.mark.parametrize("kind", ["openvino", "onnx", "torch"])
def test_a_full_disk_keeps_the_last_export(checkpoint, exported, kind, fill_disk):
    shutil.copytree(exported.parent, f"export/weights/{kind}")
    for name in ("model.onnx", "model.pt"):
        Path("export/weights", kind, name).write_text("an earlier export")
    before = contents("export")
    with pytest.raises(UsageError, match=r"model\.\w+: cannot be saved"):
        fill_disk(lambda: engine().export(TransAnomaly(), kind, "export", ckpt_path=checkpoint))
    assert contents("export") == before


def test_a_full_temporary_folder_is_named(yard_data, fill_disk):
    with pytest.raises(UsageError, match=r"Cannot cache frames .* Set TMPDIR"):
        fill_disk(lambda: engine(max_steps=1).fit(TransAnomaly("fast", **TINY), datamodule=yard_data))


def test_scoring_onto_a_full_disk_says_so(exported, yard):
    command = ("transanomaly", "score", exported, yard / "test", "--output", "out", "--video", "true")
    output = run(*command, under=("prlimit", "--fsize=2000"), status=1)
    assert "File too large" in output
    assert "Traceback" not in output
    assert len(read_rows("out/scores.csv")) > 5


def test_read_only_data_is_enough_and_nothing_goes_over_the_network(yard):
    shutil.copytree(yard, "yard")
    for path in (Path("yard"), *Path("yard").rglob("*")):
        path.chmod(0o555)
    before = contents("yard")
    Path("sitecustomize.py").write_text(OFFLINE)
    data = ("--data", "VideoFolder", "--data.normal_dir=yard/normal")
    export = ("--export_type=openvino", "--compression_type=INT8_PTQ", "--ckpt_path", RUNS / "v0" / WEIGHTS)
    for command in (
        (*TRAIN, *data, "--data.test_dir=yard/test", "--data.labels=yard/labels.csv", "--trainer.max_steps=2"),
        ("anomalib", "export", *MODEL, *export, *data),
        ("transanomaly", "score", "results/weights/openvino/model.xml", "yard/test", "--output=out", "--video=true"),
    ):
        output = run(*command, under=UNPRIVILEGED, PYTHONPATH=".")
        assert "watching the network" in output
        assert "NETWORK" not in output
    assert contents("yard") == before


def test_a_read_only_output_folder_is_named_in_a_line(data, exported, yard):
    Path("locked").mkdir(0o555)
    for command in (
        (*TRAIN, *data, "--default_root_dir=locked"),
        ("transanomaly", "score", exported, yard / "test", "--output=locked"),
    ):
        output = run(*command, under=UNPRIVILEGED, status=1)
        assert "Traceback" not in output
        assert "Permission denied" in output.splitlines()[-1]
        assert "locked" in output.splitlines()[-1]


def test_frames_past_the_limit_are_refused_under_a_memory_cap(exported, yard):
    for name, side in {"large": 8200, "vast": 20_000}.items():
        Path(name).mkdir()
        PIL.Image.new("1", (side, side)).save(f"{name}/0.png")
    Path("large.y4m").write_text("YUV4MPEG2 W12000 H12000 F10:1 C420\n")
    sources = ("large", "vast", "large.y4m", yard / "test/quiet.mp4")
    cap = ("prlimit", f"--data={2**30}")
    output = run("transanomaly", "score", exported, *sources, "--output=out", under=cap, status=1)
    assert output.count("past the limit of 67,108,864 pixels") == 3
    assert "26 of 30 frames scored" in output


def test_a_label_file_past_the_limit_is_refused_under_a_memory_cap(data):
    with Path("vast.csv").open("wb") as file:
        file.truncate(2**36)
    output = run(*TRAIN, *data, "--data.labels=vast.csv", under=("prlimit", f"--data={2**32}"), status=1)
    assert output.splitlines()[-1] == "Error: vast.csv: is past the limit of 16 MB for a label file"
