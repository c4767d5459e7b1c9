"""Models saved in every released format open whole, and give the scores that they gave then."""

import json
import tarfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from anomalib.deploy import TorchInferencer

from anomalib_transanomaly import Detector, TransAnomaly
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.storage import formats
from support import REPOSITORY, engine, infer


def unpack(version):
    with tarfile.open(REPOSITORY / f"tests/formats/{version}.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.fixture(params=range(1, formats.FORMAT_VERSION + 1))
def _unpacked(request):
    unpack(request.param)


@pytest.mark.usefixtures("_unpacked")
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_saved_models_give_their_scores_and_train_on(preset, yard_data):
    weights, expected = Path(preset, "weights"), json.loads(Path(preset, "scores.json").read_text())
    assert np.ptp(expected) > 0.001
    for name in ("model.ckpt", "openvino/model.xml"):
        scores = [result.score for result in Detector.load(weights / name, precision="f32").score("frames")]
        np.testing.assert_allclose(scores, expected, atol=1e-4)
    frames = np.stack([PIL.Image.open(path) for path in sorted(Path("frames").iterdir())])
    for name in ("openvino/model.xml", "onnx/model.onnx", "torch/model.pt"):
        np.testing.assert_allclose(infer(weights / name, frames).pred_score, expected, atol=1e-4)

    run = engine(max_steps=61)
    run.fit(TransAnomaly(), datamodule=yard_data, ckpt_path=weights / "model.ckpt")
    optimizers = torch.load(run.best_model_path)["optimizer_states"]
    assert [each["state"][0]["step"] for each in optimizers] == [61] * (2 if preset == "paper" else 1)


@pytest.mark.usefixtures("_unpacked")
def test_an_older_release_refuses_them_by_name(monkeypatch):
    monkeypatch.setattr(formats, "FORMAT_VERSION", 0)
    for load, name in [(Detector.load, "openvino/model.xml"), (TorchInferencer, "torch/model.pt")]:
        with pytest.raises(UsageError, match=rf"{Path(name).name}: has format \d+ .* upgrade"):
            load(f"fast/weights/{name}")


def test_another_models_export_is_refused_by_name():
    from anomalib_transanomaly.storage.openvino_runtime import ov

    pixels = ov.opset13.parameter([1, 3, 8, 8], np.float32)
    ov.save_model(ov.Model([ov.opset13.relu(pixels)], [pixels]), "other.xml")
    with pytest.raises(UsageError, match=r"other\.xml: was not saved by TransAnomaly"):
        Detector.load("other.xml")


def test_a_format_1_export_refuses_a_mask_and_its_checkpoint_exports_again():
    unpack(1)
    PIL.Image.new("L", (8, 8)).save("mask.png")
    with pytest.raises(UsageError, match=r"ignore needs a newer export.*export its checkpoint again"):
        Detector.load("fast/weights/openvino/model.xml", ignore="mask.png")
    again = engine().export(TransAnomaly(), "openvino", "again", ckpt_path="fast/weights/model.ckpt")
    scores = [result.score for result in Detector.load(again, precision="f32", ignore="mask.png").score("frames")]
    np.testing.assert_allclose(scores, json.loads(Path("fast/scores.json").read_text()), atol=1e-4)
