"""The stock ``anomalib`` command and plugin discovery, in fresh processes."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from anomalib.deploy import OpenVINOInferencer

from anomalib_transanomaly import Detector
from anomalib_transanomaly.settings import PRESETS
from anomalib_transanomaly.video import VideoError
from support import (
    MODEL,
    REPOSITORY,
    RUNS,
    TINY,
    TINY_PAPER,
    WEIGHTS,
    avenue_layout,
    command,
    decode,
    flags,
    read_rows,
    run,
    scene,
    scores_of,
    ucsd_layout,
    write_frames,
    write_video,
)


def test_the_same_frames_score_the_same_through_every_interface(data, yard):
    output = run("anomalib", "train", *MODEL, "--model.preset=fast", *flags(TINY), *data, "--trainer.max_steps=20")
    checkpoint, video = RUNS / "v0" / WEIGHTS, yard / "test/event.mp4"
    for shown in (str(checkpoint.resolve()), "20/20", "generator_loss=", "image_AUROC"):
        assert shown in output
    config = (RUNS / "v0/config.yaml").read_text()
    command("validate", *MODEL, *data, "--ckpt_path", checkpoint)
    command("test", *MODEL, *data, "--ckpt_path", checkpoint)
    command("predict", *MODEL, "--data", "VideoFile", "--data.path", video, "--ckpt_path", checkpoint)
    command("export", *MODEL, "--export_type", "openvino", "--ckpt_path", checkpoint)
    exported = "results/weights/openvino/model.xml"
    run("transanomaly", "score", exported, video, "--output", "out", "--precision", "f32")
    assert (RUNS / "v0/config.yaml").read_text() == config

    expected = scores_of(read_rows(RUNS / "v0/test/scores.csv"), "event.mp4")
    assert len(expected) == 56
    (predicted,) = Path("results").glob("**/v0/predict/scores.csv")
    for table in (RUNS / "v0/test-2/scores.csv", predicted, "out/scores.csv"):
        np.testing.assert_allclose(scores_of(read_rows(table), "event.mp4"), expected, atol=1e-4)
    detector = Detector.load(checkpoint)
    np.testing.assert_allclose([r.score for r in map(detector.push, decode(video)) if r], expected, atol=1e-4)
    inferencer = OpenVINOInferencer(exported, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(inferencer.predict(decode(video)).pred_score, expected, atol=1e-4)


def test_the_seed_flag_decides_the_weights(data, capsys):
    for seed in (1, 1, 2):
        command("fit", *MODEL, *flags(TINY_PAPER), *data, "--trainer.max_steps=2", "--seed_everything", seed)
    first, again, other = (torch.load(RUNS / f"v{at}" / WEIGHTS)["state_dict"] for at in range(3))
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not torch.equal(first["model.generator.head.weight"], other["model.generator.head.weight"])
    if not torch.cuda.is_available():
        assert "on this CPU. --model.preset fast" in capsys.readouterr().out


def test_a_mistake_gets_one_line_and_no_traceback():
    output = run("anomalib", "train", *MODEL, "--model.window_size=999", "--data", "DemoScene", status=1)
    assert output.splitlines()[-1] == "Error: --model.window_size is 999; cannot exceed --model.image_size, 256"
    assert "Traceback" not in output


def test_predicting_on_a_truncated_file_keeps_its_scores_and_fails(checkpoint, yard):
    cut = write_video("cut.mkv", scene(100))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with pytest.raises(VideoError, match=r"cut\.mkv: is truncated"):
        command("predict", *MODEL, "--data", "VideoFile", "--data.path", cut, "--ckpt_path", checkpoint)
    assert len(scores_of(read_rows(next(Path("results").rglob("scores.csv"))))) > 20


def test_a_plain_folder_of_frames_is_predicted_in_natural_order(checkpoint):
    write_frames("frames", scene(12), "{}.png")
    command("predict", *MODEL, "--data", "frames", "--ckpt_path", checkpoint)
    expected = [result.score for result in Detector.load(checkpoint).score("frames")]
    np.testing.assert_allclose(scores_of(read_rows(next(Path("results").rglob("scores.csv")))), expected, atol=1e-4)


def test_a_printed_config_runs(data, capsys):
    with pytest.raises(SystemExit):
        command("fit", *MODEL, "--model.preset=fast", *flags(TINY), *data, "--trainer.max_steps=2", "--print_config")
    Path("printed.yaml").write_text(capsys.readouterr().out)
    assert command("fit", "--config", "printed.yaml").model.model.trained_steps == 2


@pytest.mark.parametrize("config", sorted(REPOSITORY.glob("configs/*_*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_config_runs(config):
    name, preset, *_ = config.stem.split("_")
    root = avenue_layout() if name == "avenue" else ucsd_layout(f"UCSD{name}", label_file=True).parent
    small = flags(TINY if preset == "fast" else TINY_PAPER)
    model = command("train", "--config", config, "--data.root", root, *small, "--trainer.max_steps=1").model
    assert model.settings.scoring == PRESETS[preset].scoring
    assert len(scores_of(read_rows(model.visualizer.folder / "scores.csv"))) >= 56


@pytest.mark.parametrize(
    "first_import",
    [
        "anomalib.callbacks",
        *(f"anomalib_transanomaly.{name}" for name in ("lightning_model", "scoring.psnr", "storage.checkpoint")),
        "anomalib_transanomaly.training.pictures",
    ],
)
def test_the_bare_name_works_whatever_is_imported_first(first_import):
    script = f"""
import sys
assert not any(name.startswith(("anomalib", "torch", "importlib.metadata")) for name in sys.modules)
import {first_import}
from anomalib.models import Padim, get_model, list_models
assert {{"trans_anomaly", "padim"}} <= list_models()
for model in (get_model("TransAnomaly", preset="fast"), get_model({{"class_path": "TransAnomaly"}})):
    print(type(model).__module__)
"""
    output = run("python", "-c", script)
    assert output.count("anomalib_transanomaly.lightning_model") == 2
    assert "failed to load" not in output


def test_benchmark_runs_a_grid(yard):
    model = {"class_path": "TransAnomaly", "init_args": {"preset": "fast", "image_size": 64, "iterations": 2}}
    model["init_args"]["spatial_depth"] = {"grid": [0, 1]}
    folders = {"normal_dir": f"{yard}/normal", "test_dir": f"{yard}/test", "labels": f"{yard}/labels.csv"}
    grid = {"seed": 1, "model": model, "data": {"class_path": "VideoFolder", "init_args": folders}}
    Path("grid.yaml").write_text(yaml.safe_dump({"accelerator": "cpu", "benchmark": grid}))
    command("benchmark", "--config", "grid.yaml")
    rows = read_rows(next(Path("runs").rglob("results.csv")))
    assert [row["model.init_args.spatial_depth"] for row in rows] == ["0", "1"]
    assert all(float(row["image_AUROC"]) > 0.9 for row in rows)
