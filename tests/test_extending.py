"""The examples of docs/extending.md, through a checkpoint and every export."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from anomalib_transanomaly import Detector, MotionPostProcessor, PSNRPostProcessor, TransAnomaly, VideoFile
from anomalib_transanomaly.errors import UsageError
from support import MODEL, REPOSITORY, TINY, command, decode, engine, fit, infer, read_rows, run, scores_of

EXAMPLES = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/extending.md").read_text(), re.DOTALL)


@pytest.fixture
def examples(monkeypatch):
    Path("examples.py").write_text("\n".join(EXAMPLES))
    monkeypatch.syspath_prepend(".")
    return importlib.import_module("examples")


def predicted(model, video, checkpoint, field="pred_score"):
    batches = engine().predict(model, dataset=VideoFile(video), ckpt_path=checkpoint)
    return torch.cat([batch[field] for batch in batches]).numpy()


def assert_survives(checkpoint, video):
    """Return the scores, which every interface must give without being told of the class."""
    expected = predicted(TransAnomaly(), video, checkpoint)
    np.testing.assert_allclose([r.score for r in Detector.load(checkpoint).score(video)], expected, atol=1e-4)
    for kind in ("torch", "onnx", "openvino"):
        path = engine().export(TransAnomaly(), kind, "export", ckpt_path=checkpoint)
        np.testing.assert_allclose(infer(path, decode(video)).pred_score, expected, atol=1e-4)
    run("transanomaly", "score", path, video, "--output=out", "--precision=f32")
    np.testing.assert_allclose(scores_of(read_rows("out/scores.csv")), expected, atol=1e-4)
    return expected


def test_an_own_loss_is_minimised_and_its_weight_is_kept(examples, yard_data):
    class Losses(Callback):
        def on_train_batch_end(self, trainer, module, losses, *_):
            stock = 10 * losses["intensity_loss"] + 0.1 * losses["pace_loss"]
            extra.append(((losses["generator_loss"] - stock) / losses["l1_loss"]).item())

    extra = []
    path = fit(yard_data, 1, examples.WithL1(2.0, preset="fast", **TINY), callbacks=[Losses()])
    engine(max_steps=2, callbacks=[Losses()]).fit(examples.WithL1(), datamodule=yard_data, ckpt_path=path)
    assert extra == pytest.approx([2, 2], rel=1e-3)
    assert engine().export(TransAnomaly(), "torch", "export", ckpt_path=path).is_file()


def test_an_own_post_processor_scores_everywhere_and_a_checkpoint_imports_nothing(examples, yard, yard_data):
    own, video = examples.WorstPixels(count=50), yard / "test/event.mp4"
    model = TransAnomaly("fast", **TINY, post_processor=own)
    checkpoint = fit(yard_data, 2, model)
    assert model.post_processor is own
    batch = engine().predict(TransAnomaly(), dataset=VideoFile(video), ckpt_path=checkpoint)[3]
    worst = np.sort((batch.prediction - batch.image[:, -1]).flatten(1).numpy() ** 2)[:, -50:]
    np.testing.assert_allclose(batch.raw_score, 10 * np.log10(worst.mean(axis=1)), atol=1e-3)
    expected = assert_survives(checkpoint, video)

    output = run("transanomaly", "score", checkpoint, video, "--output=refused", status=1, PYTHONPATH=".")
    assert "WorstPixels from examples" in output.splitlines()[-1]
    flags = (
        "--model.post_processor=examples.WorstPixels",
        "--model.post_processor.count=50",
        "--ckpt_path",
        checkpoint,
    )
    folder = command("predict", *MODEL, *flags, "--data=VideoFile", "--data.path", video).model.visualizer.folder
    np.testing.assert_allclose(scores_of(read_rows(folder / "scores.csv")), expected, atol=1e-4)
    with pytest.raises(UsageError, match="need a new threshold"):
        predicted(TransAnomaly(post_processor=examples.WorstPixels(count=5)), video, checkpoint)


def test_an_own_cue_learns_the_scene_and_scores_everywhere(examples, checkpoint, yard, yard_data):
    video, model = yard / "test/event.mp4", TransAnomaly(post_processor=MotionPostProcessor(cues=examples.cues))
    path = Path("with_cue.ckpt").resolve()
    run = engine()
    run.validate(model, datamodule=yard_data, ckpt_path=checkpoint)
    run.trainer.save_checkpoint(path, weights_only=True)
    loaded = TransAnomaly.load_from_checkpoint(path).post_processor.cues["flicker"]
    assert (loaded.weight, loaded.usual.shape) == (0.3, (1, 1, 11, 11))
    with_cue, without = (predicted(TransAnomaly(), video, each, "raw_score") for each in (path, checkpoint))
    assert (with_cue > without).all()
    assert_survives(path, video)


def test_what_a_checkpoint_could_not_keep_is_refused_before_training():
    class Mine(PSNRPostProcessor):
        def __init__(self, reduce):
            super().__init__()

    with pytest.raises(UsageError, match="Mine's argument reduce holds a builtin_function"):
        TransAnomaly("fast", post_processor=Mine(max))
