import numpy as np
import pytest
import torch
from anomalib.deploy import OpenVINOInferencer

from anomalib_transanomaly import Detector, TransAnomaly
from support import TINY, TINY_PAPER, decode, engine, run

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)


@pytest.mark.parametrize(("precision", "tolerance_db"), [("32-true", 0.01), ("bf16-mixed", 0.2), ("16-mixed", 0.2)])
@pytest.mark.parametrize(("preset", "settings"), [("paper", TINY_PAPER), ("fast", TINY)])
def test_cuda_trains_and_scores_as_the_cpu_does(yard_data, preset, settings, precision, tolerance_db):
    on_gpu, model = (
        engine(accelerator="cuda", devices=1, precision=precision, max_steps=20),
        TransAnomaly(preset, **settings),
    )
    (metrics,) = on_gpu.train(model, datamodule=yard_data)
    assert on_gpu.trainer.global_step == 20
    assert metrics["image_AUROC"] > 0.8
    gpu, cpu = (
        torch.cat(
            [
                batch.psnr
                for batch in each.predict(TransAnomaly(), datamodule=yard_data, ckpt_path=on_gpu.best_model_path)
            ]
        )
        for each in (on_gpu, engine())
    )
    torch.testing.assert_close(gpu, cpu, atol=tolerance_db, rtol=0)


def test_a_cuda_checkpoint_exports_with_the_gpu_hidden(yard, yard_data):
    on_gpu = engine(accelerator="cuda", devices=1, max_steps=20)
    on_gpu.fit(TransAnomaly("fast", **TINY), datamodule=yard_data)
    arguments = ("--model", "TransAnomaly", "--export_type", "openvino", "--ckpt_path", on_gpu.best_model_path)
    run("anomalib", "export", *arguments, CUDA_VISIBLE_DEVICES="")
    video = yard / "test/event.mp4"
    inferencer = OpenVINOInferencer("results/weights/openvino/model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    expected = [result.score for result in Detector.load(on_gpu.best_model_path, device="cuda").score(video)]
    np.testing.assert_allclose(inferencer.predict(decode(video)).pred_score, expected, atol=1e-3)
