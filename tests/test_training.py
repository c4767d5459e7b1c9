"""Training, testing and checkpoints, through the real Engine."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from anomalib.metrics import AUROC, Evaluator, F1Max
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.metrics import roc_auc_score

from anomalib_transanomaly import (
    DemoScene,
    Detector,
    ErrorCue,
    MotionPostProcessor,
    PaceCue,
    SlidingWindowPostProcessor,
    TransAnomaly,
    VideoFile,
    VideoFolder,
)
from anomalib_transanomaly.errors import UsageError
from support import EVENT, TINY, TINY_PAPER, engine, fit, read_rows, scene, scores_of, write_video


def saved(path):
    return torch.load(path, weights_only=True)


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_training_on_the_demo_scene_clearly_beats_no_training():
    def auroc(model, **options):
        return engine().test(model, datamodule=DemoScene(), **options)[0]["image_AUROC"]

    def without_flow(*preset, **settings):  # which needs no training to find a figure that walks the wrong way
        scoring = MotionPostProcessor(cues=[ErrorCue(), PaceCue()])
        return TransAnomaly(*preset, **settings, post_processor=scoring, visualizer=False)

    seed_everything(0)
    model = TransAnomaly("fast", image_size=128, visualizer=False)
    checkpoint = fit(DemoScene(), 200, model)
    assert auroc(model) > 0.9
    assert auroc(without_flow(), ckpt_path=checkpoint) > auroc(without_flow("fast", image_size=128)) + 0.1


def test_a_test_scores_every_frame_from_the_fifth_and_draws_them(checkpoint, yard_data):
    model = TransAnomaly()
    (metrics,) = engine().test(model, datamodule=yard_data, ckpt_path=checkpoint)
    rows = read_rows(model.visualizer.folder / "scores.csv")
    assert [(int(row["frame"]), bool(row["score"])) for row in rows] == [
        (at, at >= 4) for n in (60, 30) for at in range(n)
    ]
    labels = [at in EVENT for at in range(4, 60)] + [False] * 26
    assert metrics["image_AUROC"] == pytest.approx(roc_auc_score(labels, scores_of(rows)))
    assert metrics["image_AUROC"] > 0.95
    assert set(metrics) == {"image_AUROC", "regularity_AUROC", "macro_AUROC", "score_gap", "image_F1Score"}
    pictures = {path.name for path in model.visualizer.folder.glob("*.png")}
    assert pictures == {f"{video}_{kind}.png" for video in ("event", "quiet") for kind in ("scores", "worst")}


def test_anomalibs_own_metrics_take_the_output(checkpoint):
    metrics = [
        AUROC(fields=["pred_score", "gt_label"], prefix="image_"),
        F1Max(fields=["pred_score", "gt_label"], prefix="image_"),
        AUROC(fields=["anomaly_map", "gt_mask"], prefix="pixel_"),
    ]
    stock, ours = (
        engine(limit_test_batches=8).test(model, datamodule=DemoScene(), ckpt_path=checkpoint)[0]
        for model in (TransAnomaly(evaluator=Evaluator(test_metrics=metrics)), TransAnomaly())
    )
    assert stock["image_AUROC"] == pytest.approx(ours["image_AUROC"], abs=1e-5)
    assert stock["pixel_AUROC"] == pytest.approx(ours["pixel_AUROC"], abs=1e-3)
    assert stock["image_F1Max"] >= ours["image_F1Score"] - 1e-6


def test_neither_test_videos_nor_labels_reach_the_checkpoint(yard, yard_data):
    states = []
    for data in (yard_data, VideoFolder(yard / "normal")):
        seed_everything(3)
        states.append(saved(fit(data))["state_dict"])
    assert_same_state(*states)


def test_held_out_normal_video_alarms_at_the_stated_rate(checkpoint, yard_data):
    alarms = []

    class Count(Callback):
        def on_validation_batch_end(self, trainer, module, outputs, *_):
            alarms.extend(outputs.pred_label.tolist())

    engine(callbacks=[Count()]).validate(
        TransAnomaly(scoring="psnr", false_alarm_rate=0.25), datamodule=yard_data, ckpt_path=checkpoint
    )
    assert len(alarms) == 6 * 8
    assert np.mean(alarms) == pytest.approx(0.25, abs=0.05)


def test_new_normal_video_alarms_at_the_stated_rate(checkpoint):
    detector, videos = Detector.load(checkpoint, false_alarm_rate=0.25), range(20, 32)
    results = (each for seed in videos for each in detector.score(write_video("new.mp4", scene(80, seed))))
    assert np.mean([result.is_anomalous for result in results]) == pytest.approx(0.25, abs=0.05)


def test_the_recipe_sets_the_length_unless_the_user_does(yard_data):
    for options, expected in [({}, 5), ({"max_steps": 7}, 7), ({"max_epochs": 2, "limit_train_batches": 3}, 6)]:
        run = engine(**options)
        run.fit(TransAnomaly("fast", **TINY, iterations=5), datamodule=yard_data)
        checkpoint = saved(run.best_model_path)
        assert checkpoint["global_step"] == checkpoint["transanomaly"]["settings"]["iterations"] == expected


def test_a_second_run_keeps_the_first_and_a_resumed_one_is_tested_on_its_new_weights(yard_data):
    first = engine(max_steps=2)
    first.train(TransAnomaly(**TINY_PAPER), datamodule=yard_data)
    before = Path(first.best_model_path).read_bytes()
    second, model = engine(max_steps=12), TransAnomaly()
    results = second.train(model, datamodule=yard_data, ckpt_path=first.best_model_path)
    runs = Path("results/TransAnomaly/VideoFolder").resolve()
    assert (runs / "v0/weights/lightning/model.ckpt").read_bytes() == before
    resumed = saved(runs / "latest/weights/lightning/model.ckpt")
    assert [next(iter(state["state"].values()))["step"] for state in resumed["optimizer_states"]] == [12, 12]
    assert model.model.trained_steps == 12
    assert results == engine().test(TransAnomaly(), datamodule=yard_data, ckpt_path=second.best_model_path)


def test_resuming_a_finished_run_does_not_hide_its_weights(checkpoint, yard_data):
    run = engine()
    run.fit(TransAnomaly(), datamodule=yard_data, ckpt_path=checkpoint)
    assert_same_state(saved(run.best_model_path)["state_dict"], saved(checkpoint)["state_dict"])


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == self.step:
            self.action(trainer, module)


def interrupt(*_):
    raise KeyboardInterrupt


def crash(*_):
    raise MemoryError


@pytest.mark.parametrize(("action", "error"), [(interrupt, SystemExit), (crash, MemoryError)])
def test_a_stopped_run_leaves_its_newest_weights_calibrated(yard_data, capsys, monkeypatch, action, error):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # Lightning would ignore Ctrl-C for the rest of the tests
    with pytest.raises(error):
        fit(yard_data, 50, callbacks=[At(4, action)])
    path = Path("results/TransAnomaly/VideoFolder/v0/weights/lightning/model.ckpt").resolve()
    assert str(path) in capsys.readouterr().out
    state = saved(path)["state_dict"]
    assert state["model.trained_steps"] == state["post_processor.calibrated_at"] == 4

    resumed = engine()
    resumed.fit(TransAnomaly(), datamodule=yard_data, ckpt_path=path)
    assert resumed.trainer.global_step == 50


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_checkpoint(yard_data, monkeypatch):
    monkeypatch.setattr("anomalib_transanomaly.host.run_checkpoint._SAVE_EVERY_S", 0)
    poison = At(2, lambda _, module: module.model.generator.head.bias.data.fill_(float("nan")))
    with pytest.raises(UsageError, match="loss is nan at iteration 3"):
        fit(yard_data, 9, callbacks=[poison])
    assert saved("results/TransAnomaly/VideoFolder/v0/weights/lightning/model.ckpt")["global_step"] == 1


def test_a_users_own_checkpoint_callback_and_clipping_work(yard_data):
    norms = []

    class Norm(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            norms.append(torch.nn.utils.get_total_norm([p.grad for p in module.model.parameters()]).item())

    own = ModelCheckpoint("own", every_n_train_steps=2, save_top_k=-1)
    fit(yard_data, 4, callbacks=[own, Norm()], gradient_clip_val=1e-5)
    assert max(norms) <= 1e-5
    steps = [saved(path)["state_dict"]["post_processor.calibrated_at"] for path in sorted(Path("own").iterdir())]
    assert steps == [2, 4]


def test_mixed_precision_trains_and_scores_in_fp32(yard_data):
    model = TransAnomaly("fast", **TINY, adversarial_weight=0.05)
    path = fit(yard_data, 2, model, precision="bf16-mixed")
    halved, exact = (
        engine(precision=precision).predict(TransAnomaly(), datamodule=yard_data, ckpt_path=path)[0]
        for precision in ("bf16-mixed", "32-true")
    )
    assert halved.pred_score.dtype == torch.float32
    torch.testing.assert_close(halved.psnr, exact.psnr, atol=0.2, rtol=0)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compiled_training_follows_eager_training(yard_data):
    losses = []
    for compiled in (False, True):
        seed_everything(0)
        run = engine(max_steps=3)
        small = {"image_size": 16, "widths": [4], "dim": 4, "spatial_depth": 0, "mixed_precision": False}
        run.fit(TransAnomaly("fast", **small, compile=compiled), datamodule=yard_data)
        losses.append(run.trainer.callback_metrics["generator_loss"].item())
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_other_scoring_flags_recalibrate_or_are_refused(checkpoint, yard, yard_data):
    model = TransAnomaly(post_processor=SlidingWindowPostProcessor(16, 8))
    batches = engine().predict(model, datamodule=yard_data, ckpt_path=checkpoint)
    assert (model.post_processor.window_size, model.post_processor.window_stride) == (16, 8)
    assert not torch.equal(
        model.post_processor.thresholds, saved(checkpoint)["state_dict"]["post_processor.thresholds"]
    )
    alarms = torch.cat([batch.pred_label for batch in batches])
    assert alarms[EVENT[0] - 4 : EVENT[-1] - 3].all()
    assert alarms[-26:].sum() < 5
    with pytest.raises(UsageError, match="no normal video"):
        engine().predict(TransAnomaly(scoring="psnr"), dataset=VideoFile(yard / "test"), ckpt_path=checkpoint)
    with pytest.raises(UsageError, match=r"--model\.dim is 32 but the checkpoint was trained with 16"):
        engine().test(TransAnomaly(dim=32), datamodule=yard_data, ckpt_path=checkpoint)


def test_foreign_newer_and_damaged_checkpoints_are_refused_by_name(checkpoint, yard_data):
    torch.save({"state_dict": {}, "pytorch-lightning_version": "2.6.0"}, "foreign.ckpt")
    newer = saved(checkpoint)
    newer["transanomaly"]["format_version"] = 99
    torch.save(newer, "newer.ckpt")
    Path("cut.ckpt").write_bytes(checkpoint.read_bytes()[:5000])
    whole, weights = checkpoint.read_bytes(), newer["state_dict"]["model.generator.head.bias"].numpy().tobytes()
    Path("rotten.ckpt").write_bytes(whole.replace(weights, bytes(len(weights))))
    causes = {"foreign": "was not saved by", "newer": "has format 99", "cut": "is damaged", "rotten": "is damaged"}
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=rf"{name}\.ckpt: {cause}"):
            Detector.load(f"{name}.ckpt")
        with pytest.raises(UsageError, match=rf"{name}\.ckpt: {cause}"):
            engine().test(TransAnomaly(), datamodule=yard_data, ckpt_path=f"{name}.ckpt")


def test_a_test_in_a_fresh_folder_does_not_stop_the_next_training(checkpoint, yard_data):
    shutil.copy(checkpoint, "model.ckpt")
    engine().test(TransAnomaly(), datamodule=yard_data, ckpt_path="model.ckpt")
    assert fit(yard_data).is_file()


@pytest.mark.parametrize(
    "settings",
    [
        {"window_size": 300},
        {"image_size": 250},
        {"image_size": 65_536},
        {"num_heads": 7},
        {"false_alarm_rate": 1.0},
        {"batch_size": 0},
        {"widths": []},
        {"scoring": "best"},
        {"preset": "slow"},
        {"learning_rate": -1.0},
    ],
)
def test_an_impossible_setting_is_refused_by_its_name(settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} is"):
        TransAnomaly(**settings)


def test_a_model_can_learn_and_score_at_a_lower_rate_than_its_video(yard):
    run = engine(max_steps=3)
    run.fit(TransAnomaly("fast", frame_rate=5, **TINY), datamodule=VideoFolder(yard / "normal"))
    detector = Detector.load(run.best_model_path)
    assert detector.frame_rate == 5
    assert [result.frame for result in detector.score(yard / "test/quiet.mp4")] == list(range(8, 30, 2))
    with pytest.raises(UsageError, match="frame_rate is 10 but the checkpoint was trained with 5"):
        engine().export(TransAnomaly(frame_rate=10), "torch", "export", ckpt_path=run.best_model_path)
