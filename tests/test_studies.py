"""The command that reruns the paper's studies."""

import re
from pathlib import Path

import pytest
import torch
import yaml

from anomalib_transanomaly import TransAnomaly
from support import REPOSITORY, TINY_PAPER, engine, run

PLAN = {
    "every_run": {"scoring": "psnr"},
    "retrained": {"Spatial depth": {"spatial_depth": {"grid": [0, 3]}}},
    "windows": [[8, 4]],
    "snapshots": [0.5],
}


def test_studies_give_the_engines_figures_and_resume(yard, yard_data):
    folders = {"normal_dir": f"{yard}/normal", "test_dir": f"{yard}/test", "labels": f"{yard}/labels.csv"}
    model = {"class_path": "TransAnomaly", "init_args": TINY_PAPER | {"image_size": 64}}
    data = {"class_path": "VideoFolder", "init_args": folders}
    Path("yard.yaml").write_text(yaml.safe_dump({"model": model, "data": data}))
    Path("plan.yaml").write_text(yaml.safe_dump(PLAN))
    command = (REPOSITORY / "benchmarks/studies.py", "yard.yaml", "--plan=plan.yaml", "--iterations=4", "--seeds=[0]")
    run("python", *command)
    output = Path("results/studies/yard")
    tables = (output / "studies.md").read_text()
    checkpoints = sorted(output.glob("*/*/Trans*/*/v*/weights/lightning/model.ckpt"))
    base, shallow = checkpoints
    assert torch.load(shallow)["transanomaly"]["settings"]["spatial_depth"] == 0
    windows = {"scoring": "sliding_window", "window_size": 8, "window_stride": 4}
    snapshot = next(output.rglob("2.ckpt"))
    for row, checkpoint, scoring in [("0", shallow, {}), ("3", base, {}), ("8/4", base, windows), ("2", snapshot, {})]:
        (metrics,) = engine().test(TransAnomaly(**scoring), datamodule=yard_data, ckpt_path=checkpoint)
        shown = [float(cell) for cell in re.search(rf"\| {row} \|(.*)\|", tables)[1].split("|")]
        assert shown[:2] == pytest.approx([100 * metrics["regularity_AUROC"], 100 * metrics["image_AUROC"]], abs=0.06)
        assert shown[2] == pytest.approx(metrics["score_gap"], abs=0.001)

    shallow.with_suffix(".json").unlink()
    (output / "studies.png").unlink()
    run("python", *command)
    assert sorted(output.glob("*/*/Trans*/*/v*/weights/lightning/model.ckpt")) == checkpoints
    assert (output / "studies.md").read_text() == tables
    assert (output / "studies.png").exists()
