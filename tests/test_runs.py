"""No run, checkpoint or export is lost to another."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import anomalib.utils.path
import pytest
import torch
from anomalib.callbacks import ModelCheckpoint
from anomalib.utils.path import create_versioned_dir
from lightning.pytorch import Callback

from anomalib_transanomaly import Detector, TransAnomaly, VideoFolder
from anomalib_transanomaly.errors import VideoError
from anomalib_transanomaly.host.versions import claim_version
from support import MODEL, RUNS, TINY, WEIGHTS, command, contents, engine, fit


def steps(run):
    return torch.load(run / WEIGHTS)["global_step"]


def train(data, count, **options):
    engine(max_steps=count, **options).train(TransAnomaly("fast", **TINY), datamodule=data)


def test_trainings_that_overlap_get_a_folder_each(yard):
    class Meanwhile(VideoFolder):
        """Between the Engine making this run's folder and the run entering it, another starts and ends."""

        name = "VideoFolder"

        def prepare_data(self):
            if not (RUNS / "v0" / WEIGHTS).exists():
                create_versioned_dir(RUNS)
                with ThreadPoolExecutor(1) as other:
                    other.submit(fit, VideoFolder(yard / "normal"), 2).result()

    fit(Meanwhile(yard / "normal"), 3)
    assert [(run.name, steps(run)) for run in sorted(RUNS.iterdir())] == [("latest", 3), ("v0", 2), ("v1", 3)]


def test_folders_that_are_claimed_at_the_same_instant_differ():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim_version, [RUNS] * 64))) == 64


def test_both_runs_stay_where_no_link_can_be_made(yard_data, monkeypatch):
    def refuse(*_, **__):
        raise OSError(1, "no links")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(anomalib.utils.path, "sys", SimpleNamespace(platform="win32"))
    for count in (2, 3):
        train(yard_data, count)
    assert [steps(RUNS / name) for name in ("v0", "v1", "latest")] == [2, 3, 3]
    engine().export(TransAnomaly(), "torch", ckpt_path=RUNS / "v1" / WEIGHTS)
    assert Path("results/weights/torch/model.pt").read_bytes() == (RUNS / "v1/weights/torch/model.pt").read_bytes()


def test_a_run_that_lies_in_a_real_folder_called_latest_is_kept(checkpoint, yard_data):
    shutil.copytree(checkpoint.parents[2], RUNS / "latest")
    train(yard_data, 2)
    assert [steps(RUNS / name) for name in ("v0", "v1", "latest")] == [120, 2, 2]


def test_latest_names_the_newest_checkpoint_through_failures_and_moves(yard_data):
    class Look(Callback):
        def on_train_batch_end(self, *_):
            seen.append(steps(RUNS / "latest"))

    seen = []
    train(yard_data, 2)
    with pytest.raises(VideoError):
        train(VideoFolder("typo"), 2)
    assert steps(RUNS / "latest") == 2
    with pytest.raises(ValueError, match="toaster"):
        fit(yard_data, accelerator="toaster")
    assert steps(RUNS / "latest") == 2
    train(yard_data, 1, callbacks=[Look()])
    assert seen == [2]
    Path("results").rename("moved")
    assert steps(Path("moved", *RUNS.parts[1:], "latest")) == 1


def test_a_monitored_checkpoint_is_saved_in_a_short_run_and_so_are_the_newest_weights(yard_data):
    keeper = ModelCheckpoint(dirpath="best", monitor="val_psnr", mode="max")
    best = fit(yard_data, 3, callbacks=[keeper])
    assert best.parent.name == "best"
    assert keeper.best_model_score > 20
    assert torch.load(best)["global_step"] == steps(RUNS / "latest") == 3


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_end"])
def test_a_users_callback_that_fails_costs_no_weights(yard_data, hook):
    failing = type("Failing", (Callback,), {hook: lambda *_: 1 / 0})()
    with pytest.raises(ZeroDivisionError):
        fit(yard_data, 1, callbacks=[failing, ModelCheckpoint("own")])
    assert steps(RUNS / "latest") == 1


def test_each_run_keeps_its_own_export_and_the_usual_path_leads_to_the_newest(yard, exported):
    usual = Path("results/weights/openvino")
    earlier = contents(shutil.copytree(exported.parent, usual))
    checkpoints = [fit(VideoFolder(yard / "normal" / name), 1) for name in ("0.mp4", "1.mp4")]
    for checkpoint in checkpoints:
        command("export", *MODEL, "--export_type=openvino", "--ckpt_path", checkpoint)

    def first_score(model):
        return next(Detector.load(model, precision="f32").score(yard / "test/quiet.mp4")).score

    expected = [first_score(checkpoint) for checkpoint in checkpoints]
    assert abs(expected[0] - expected[1]) > 1e-3
    folders = (RUNS / "v0/weights/openvino", RUNS / "latest/weights/openvino", usual)
    assert [first_score(each / "model.xml") for each in folders] == pytest.approx([*expected, expected[1]], abs=1e-4)
    assert sorted(contents("results/TransAnomaly/exports/v0").values()) == sorted(earlier.values())


def test_checkpoints_from_elsewhere_get_a_folder_each(checkpoint):
    paths = [
        engine().export(TransAnomaly(), "torch", ckpt_path=shutil.copy(checkpoint, f"{name}.ckpt")) for name in "ab"
    ]
    assert [path.parts[-5:-3] for path in paths] == [("exports", "v0"), ("exports", "v1")]
    assert all(path.is_file() for path in paths)


def test_a_model_in_memory_is_exported_into_a_run_only_if_it_is_that_runs(checkpoint, yard_data):
    run, model = engine(max_steps=1), TransAnomaly("fast", **TINY)
    run.fit(model, datamodule=yard_data)
    own = run.export(model, "torch")
    run.test(model, datamodule=yard_data, ckpt_path=checkpoint)
    assert [path.parts[-5] for path in (own, run.export(model, "torch"))] == ["VideoFolder", "exports"]
