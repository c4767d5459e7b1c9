import os
import signal
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["TRUST_REMOTE_CODE"] = "1"  # the stock TorchInferencer unpickles our own export
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

import pytest
import torch
from hypothesis import settings
from lightning.pytorch import seed_everything

from anomalib_transanomaly import TransAnomaly, VideoFolder
from support import EVENT, SHARED, TINY, engine, scene, write_video

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would the commands that the tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data sets beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def yard(tmp_path_factory):
    """A camera at 10 frames a second: normal videos, and test videos of which one has an event."""
    root = tmp_path_factory.mktemp("yard")
    for seed in range(6):
        write_video(root / "normal" / f"{seed}.mp4", scene(80, seed))
    write_video(root / "test" / "event.mp4", scene(60, 10, event=EVENT))
    write_video(root / "test" / "quiet.mp4", scene(30, 11))
    (root / "labels.csv").write_text(f"video,start_frame,end_frame\nevent.mp4,{EVENT[0]},{EVENT[-1]}\n")
    return root


@pytest.fixture
def yard_data(yard):
    return VideoFolder(yard / "normal", yard / "test", yard / "labels.csv")


@pytest.fixture
def data(yard):
    """The yard, as flags."""
    folders = {"normal_dir": "normal", "test_dir": "test", "labels": "labels.csv"}
    return ["--data", "VideoFolder", *(f"--data.{flag}={yard / name}" for flag, name in folders.items())]


@pytest.fixture(scope="session")
def checkpoint(yard, tmp_path_factory):
    """A small model of the fast preset, trained on the yard."""
    seed_everything(0)
    run = engine(default_root_dir=tmp_path_factory.mktemp("run"), max_steps=120)
    run.fit(TransAnomaly("fast", **TINY), datamodule=VideoFolder(yard / "normal"))
    return Path(run.best_model_path)


@pytest.fixture(scope="session")
def exported(checkpoint, tmp_path_factory):
    return engine().export(TransAnomaly(), "openvino", tmp_path_factory.mktemp("export"), ckpt_path=checkpoint)
