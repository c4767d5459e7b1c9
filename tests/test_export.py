import re
import shutil
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch
from anomalib.deploy import OpenVINOInferencer

from anomalib_transanomaly import Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.storage.manifest import history_port, read_export, state_port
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
            assert is_kept != (node.get_type_name() == "Convolution")
    auto, f32 = (
        [r.score for r in Detector.load(path, precision=p).score(yard / "test/event.mp4")] for p in ("auto", "f32")
    )
    np.testing.assert_allclose(auto, f32, atol=0.01)
    stock = OpenVINOInferencer(path, "CPU").predict(decode(yard / "test/event.mp4")).pred_score
    np.testing.assert_allclose(stock, f32, atol=0.01)
    onnx = engine().export(TransAnomaly(), "onnx", "export", ckpt_path=request.getfixturevalue(trained))
    stock = OpenVINOInferencer(onnx, "CPU").predict(decode(yard / "test/event.mp4")).pred_score
    np.testing.assert_allclose(stock, f32, atol=0.01)


def test_the_runtime_lowers_no_step_of_the_flow_or_the_score(exported):
    """OpenVINO drops the mark from nodes that it rewrites. Only a CPU with bfloat16 shows that."""
    graph = ov.Core().read_model(exported.with_name("model_step.xml"))
    graph.reshape({"frame": [1, 64, 96, 3]})
    lowered = [
        node.friendly_name
        for node in ov.Core().compile_model(graph, "CPU").get_runtime_model().get_ops()
        if "bf16" in node.get_rt_info()["outputPrecisions"].astype(str)
    ]
    if not lowered:
        pytest.skip("needs a CPU with bfloat16")
    assert not [name for name in lowered if re.search(r"post_processor|^aten::(sub|div|mul|matmul|permute)/", name)]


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


def test_input_size_makes_the_step_graph_static_and_a_cpu_still_takes_any_size(checkpoint, exported):
    path = engine().export(TransAnomaly(), "openvino", "export", input_size=(64, 96), ckpt_path=checkpoint)
    step = ov.Core().read_model(path.with_name("model_step.xml"))
    assert list(step.input("frame").shape) == [1, 64, 96, 3]
    assert not step.is_dynamic()
    for frames in (scene(6), scene(6)[:, :40, :50]):
        fixed, free = (Detector.load(each, precision="f32") for each in (path, exported))
        scores = [[detector.push(frame) for frame in frames][-1].score for detector in (fixed, free)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_the_step_graph_takes_the_scene_as_inputs_and_gives_the_raw_maps(exported):
    graph, manifest = read_export(ov.Core(), exported)
    step = ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    history = [{part: np.zeros(graph.output(state_port(part)).shape, np.float32) for part in manifest.state}] * 4
    for frame in scene(5):
        inputs = {history_port(age, part): each[part] for age, each in enumerate(history) for part in each}
        inputs |= {"frame": frame[None], **manifest.scene.inputs()}
        outputs = step(inputs)
        history = [*history[1:], {part: outputs[state_port(part)] for part in manifest.state}]
    usual = manifest.scene.usual
    assert outputs["level_disturbance"] < 1.5 * usual["disturbance"]
    velocity = (outputs["level_velocity"] / usual["velocity"]).max(axis=1, keepdims=True)
    amounts = 0.75 * velocity + 0.4 * outputs["level_error"] / usual["error"]
    assert outputs["raw_score"] == pytest.approx((20 * np.log10(amounts) + 0.3 * outputs["level_pace"]).max(), abs=1e-3)
    doubled = step(inputs | {f"usual_{cue}": 2 * level for cue, level in usual.items()})
    assert outputs["raw_score"] - doubled["raw_score"] == pytest.approx(20 * np.log10(2), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("openvino", "ov_kwargs", {"verbose": True}),
        ("openvino", "onnx_kwargs", {"opset_version": 17}),
        ("openvino", "metric", "F1Score"),
        ("onnx", "compression_type", "int8"),
        ("torch", "input_size", (64, 96)),
    ],
)
def test_an_argument_that_an_export_would_drop_is_refused_by_name(checkpoint, kind, name, value):
    with pytest.raises(UsageError, match=f"^{name} has no use"):
        engine().export(TransAnomaly(), kind, "export", ckpt_path=checkpoint, **{name: value})
