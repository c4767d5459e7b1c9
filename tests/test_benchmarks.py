"""The benchmarks that cannot be run in full here, walked through on the CPU at tiny sizes."""

import json
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from anomalib.data import UCSDped

from anomalib_transanomaly import TransAnomaly
from support import REPOSITORY, TINY_PAPER, avenue_layout, engine, run, ucsd_layout

CHECKLIST = (
    "python",
    REPOSITORY / "benchmarks/gpu_checklist.py",
    "--device=cpu",
    f"--settings={json.dumps(TINY_PAPER)}",
)


@pytest.fixture
def ucsd():
    return ucsd_layout("UCSDped2", label_file=True).parent


def test_the_checklist_compares_a_few_frames_and_runs_the_export(ucsd):
    output = run(
        *CHECKLIST, "agreement", ucsd, avenue_layout(), "--steps=2", "--presets=[paper]", "--precisions=[bf16-mixed]"
    )
    assert re.findall(r"^ok: (\w+), paper, bf16-mixed", output, re.MULTILINE) == ["UCSDped", "Avenue"]
    assert output.count("Frames scored on the CPU: 16\n") == 2


def test_the_checklist_times_the_model_and_trains_it_in_instalments(ucsd):
    assert re.search(r"scoring: \d+ frames a second; plain \d+\n100,000", run(*CHECKLIST, "speed", ucsd, "--steps=6"))
    outputs = [run(*CHECKLIST, "paper", ucsd, "--minutes=0.02") for _ in range(2)]
    first, second = (
        int(re.search(r"UCSDped2 after (\d+) iterations: .*regularity_AUROC", each)[1]) for each in outputs
    )
    assert 0 < first < second


def test_the_learning_curve_ends_on_the_engines_figures(ucsd):
    settings = json.dumps(TINY_PAPER | {"iterations": 4})
    config = REPOSITORY / "configs/ped2_paper_narrow.yaml"
    options = (f"--settings={settings}", f'--data={{"root": "{ucsd}"}}', "--snapshots=[2]", "--windows=128/64")
    output = run("python", REPOSITORY / "benchmarks/learning_curve.py", config, *options)
    checkpoint = next(Path("results/curves").rglob("model.ckpt"))
    (metrics,) = engine().test(TransAnomaly(), datamodule=UCSDped(ucsd), ckpt_path=checkpoint)
    assert "\n| 2 | " in output
    *_, min_max, raw = map(float, re.search(r"\n\| 4 \|(.*)\|", output)[1].split("|"))
    assert [min_max, raw] == pytest.approx([100 * metrics["regularity_AUROC"], 100 * metrics["image_AUROC"]], abs=0.06)


@torch.no_grad()
def test_the_plain_yardstick_is_the_real_generator(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    plain = import_module("plain").Plain(**TINY_PAPER)
    frames = torch.rand(2, 4, *plain.shape) * 2 - 1
    assert plain.predict(frames).std() > 0.01
    torch.testing.assert_close(plain.predict(frames), plain.paper.model.generator(frames))


def test_the_sites_measures_are_those_of_a_case_worked_by_hand(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    spans = [("motion", 10, 29), ("still", 45, 49), ("camera", 90, 94)]
    events = [{"kind": kind, "start_frame": first, "end_frame": last} for kind, first, last in spans]
    video = {"rate": 5, "length": 100, "frames": [0, 1, 20, 21], "scores": [0.1, 0.6, 0.4, 0.9], "events": events}
    cells = import_module("sites").measures({"a": video}, [("a", 20, 39), ("a", 60, 69)])
    assert cells == ["0.750", "1 of 2", "33%", 1, "28.6%", "50.0%", 1]
