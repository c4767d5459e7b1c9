import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch
from anomalib.deploy import OpenVINOInferencer

from anomalib_transanomaly import Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.errors import UsageError
from support import TINY_PAPER, decode, engine, infer, scene, write_frames


def engine_output(checkpoint, source, field="pred_score", **settings):
    batches = engine().predict(
        TransAnomaly(visualizer=False, **settings), dataset=VideoFile(source), ckpt_path=checkpoint
    )
    return torch.cat([getattr(batch, field) for batch in batches]).numpy()


@pytest.fixture(scope="module")
def paper_checkpoint(yard, tmp_path_factory):
    run = engine(max_steps=3, default_root_dir=tmp_path_factory.mktemp("paper"))
    run.fit(TransAnomaly(**TINY_PAPER), datamodule=VideoFolder(yard / "normal"))
    return run.best_model_path


@pytest.mark.parametrize("kind", ["openvino", "onnx", "torch"])
@pytest.mark.parametrize("trained", ["checkpoint", "paper_checkpoint"])
def test_stock_inferencers_match_the_engine_at_any_frame_size(request, trained, kind):
    checkpoint = request.getfixturevalue(trained)
    path = engine().export(TransAnomaly(), kind, "export", ckpt_path=checkpoint)
    small = scene(9, event=range(6, 9))
    for frames in (small, small[:5, :23, :31], small.repeat(5, 1).repeat(7, 2)[:, 1:, 3:]):
        source = write_frames(f"frames{frames.shape[1]}", frames)
        result = infer(path, frames)
        expected = engine_output(checkpoint, source)
        np.testing.assert_allclose(result.pred_score, expected, atol=1e-4)
        np.testing.assert_array_equal(result.pred_label, expected > 0.5)
        maps = engine_output(checkpoint, source, "anomaly_map")
        np.testing.assert_allclose(np.reshape(result.anomaly_map, maps.shape), maps, atol=1e-3)
        if kind == "openvino":
            stepped = [result.score for result in Detector.load(path, precision="f32").score(source)]
            np.testing.assert_allclose(stepped, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("compression", "tolerance"), [("fp16", 0.01), ("int8", 0.02), ("int8_ptq", 0.1), ("int8_acq", 0.1)]
)
def test_compression_shrinks_both_graphs_alike_and_keeps_the_scores(
    checkpoint, exported, yard, yard_data, compression, tolerance
):
    path = engine().export(
        TransAnomaly(), "openvino", "export", ckpt_path=checkpoint, compression_type=compression, datamodule=yard_data
    )
    for name in ("model.bin", "model_step.bin"):
        assert path.with_name(name).stat().st_size < 0.75 * exported.with_name(name).stat().st_size
    video = yard / "test/event.mp4"
    stepped = [result.score for result in Detector.load(path, precision="f32").score(video)]
    np.testing.assert_allclose(stepped, engine_output(checkpoint, video), atol=tolerance)
    np.testing.assert_allclose(stepped, infer(path, decode(video)).pred_score, atol=tolerance / 5)


@pytest.mark.parametrize("trained", ["checkpoint", "paper_checkpoint"])
def test_scoring_stays_in_f32_when_the_runtime_lowers_the_network(request, trained, yard):
    path = engine().export(TransAnomaly(), "openvino", "export", ckpt_path=request.getfixturevalue(trained))
    for node in ov.Core().read_model(path.with_name("model_step.xml")).get_ops():
        if node.get_type_name() in {"Convolution", "Log", "GridSample"}:
            is_kept = any("precis" in key.lower() for key in node.get_rt_info())
            assert is_kept != (".generator." in node.get_friendly_name())
    auto, f32 = (
        [r.score for r in Detector.load(path, precision=p).score(yard / "test/event.mp4")] for p in ("auto", "f32")
    )
    np.testing.assert_allclose(auto, f32, atol=0.01)
    stock = OpenVINOInferencer(path, "CPU").predict(decode(yard / "test/event.mp4")).pred_score
    np.testing.assert_allclose(stock, f32, atol=0.01)


@pytest.mark.parametrize("kind", ["openvino", "onnx", "torch"])
def test_untrained_weights_are_not_exported(kind):
    with pytest.raises(UsageError, match="untrained"):
        engine().export(TransAnomaly(**TINY_PAPER), kind, "export")
    assert not Path("export").exists()


def test_export_applies_scoring_flags_or_refuses_them(checkpoint, yard, yard_data):
    video = yard / "test/event.mp4"
    with pytest.raises(UsageError, match="no normal video"):
        engine().export(TransAnomaly(scoring="psnr"), "torch", "export", ckpt_path=checkpoint)
    with pytest.raises(UsageError, match="INT8_PTQ needs normal video"):
        engine().export(TransAnomaly(), "openvino", "export", ckpt_path=checkpoint, compression_type="int8_ptq")
    path = engine().export(TransAnomaly(scoring="psnr"), "torch", "export", ckpt_path=checkpoint, datamodule=yard_data)
    by_psnr = np.argsort(-engine_output(checkpoint, video, "psnr"))
    assert (np.diff(infer(path, decode(video)).pred_score[by_psnr]) > -1e-5).all()
    path = engine().export(TransAnomaly(false_alarm_rate=0.3), "torch", "export", ckpt_path=checkpoint)
    expected = [result.score for result in Detector.load(checkpoint, false_alarm_rate=0.3).score(video)]
    np.testing.assert_allclose(infer(path, decode(video)).pred_score, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["openvino", "onnx", "torch"])
def test_fewer_than_five_frames_is_an_error(checkpoint, kind):
    path = engine().export(TransAnomaly(), kind, "export", ckpt_path=checkpoint)
    for length in (1, 4):
        with pytest.raises((UsageError, RuntimeError), match=r"needs.5.consecutive.frames"):
            infer(path, scene(length))


def test_an_incomplete_or_damaged_export_is_refused_by_name(exported):
    folder = shutil.copytree(exported.parent, Path("copy"))
    weights = (folder / "model_step.bin").read_bytes()
    for damaged in (b"cut", weights[:-1] + bytes([weights[-1] ^ 1])):
        (folder / "model_step.bin").write_bytes(damaged)
        with pytest.raises(UsageError, match=r"model_step\.xml: .*damaged"):
            Detector.load(folder / "model.xml")
    (folder / "model_step.xml").unlink()
    with pytest.raises(UsageError, match="must lie beside it"):
        Detector.load(folder / "model.xml")
