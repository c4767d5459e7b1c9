"""What a user passes through anomalib is used, or refused by name."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from anomalib.callbacks import GraphLogger, ModelCheckpoint
from anomalib.data import ShanghaiTech, UCSDped
from anomalib.data.datasets.video.shanghaitech import make_shanghaitech_dataset
from anomalib.engine import Engine
from anomalib.loggers import AnomalibTensorBoardLogger
from anomalib.metrics import AUROC, Evaluator
from anomalib.post_processing import PostProcessor
from lightning.pytorch import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from anomalib_transanomaly import PSNRPostProcessor, TransAnomaly, VideoFile
from anomalib_transanomaly.errors import UsageError
from support import EVENT, MODEL, RUNS, TINY, command, engine, fit, flags, scene, ucsd_layout, write_frames, write_video


class Scaled(TransAnomaly):
    def __init__(self, gain=1.0, helper=None, **settings):
        self.before = gain
        super().__init__("fast", **TINY | settings)
        self.after = 2 * gain
        self.register_buffer("gains", torch.ones(int(gain)))


def test_a_subclass_keeps_its_own_arguments(yard_data):
    path = fit(yard_data, 1, Scaled(gain=3.0))
    tested, other = Scaled(), Scaled(gain=3.5)
    for model in (tested, other):
        engine(limit_test_batches=2).test(model, datamodule=yard_data, ckpt_path=path)
    for model in (Scaled.load_from_checkpoint(path), tested):
        assert (model.before, model.after, model.hparams["gain"], len(model.gains)) == (3, 6, 3, 3)
    assert other.after == 7

    path = fit(yard_data, 1, Scaled(helper=len))
    with pytest.raises(UsageError, match="could not keep the argument helper"):
        Scaled.load_from_checkpoint(path)
    assert Scaled.load_from_checkpoint(path, helper=len).hparams["helper"] is len


def test_an_engine_from_a_config_returns_its_predictions(checkpoint, yard, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    folders = f"{{normal_dir: {yard}/normal, test_dir: {yard}/test/quiet.mp4}}"
    Path("run.yaml").write_text(
        f"model: {{class_path: TransAnomaly}}\ndata: {{class_path: VideoFolder, init_args: {folders}}}"
    )
    configured, model, data = Engine.from_config("run.yaml")
    batches = configured.predict(model, datamodule=data, ckpt_path=checkpoint)
    assert sum(len(list(batch)) for batch in batches) == 26


def test_an_engine_that_has_trained_refuses_another_training_but_resumes_tests_and_exports(yard_data):
    run, first = engine(), TransAnomaly("fast", **TINY, iterations=2)
    run.train(first, datamodule=yard_data)
    for model in (first, TransAnomaly("fast", **TINY, iterations=9)):
        with pytest.raises(UsageError, match=r"already trained for 2 iterations.*new Engine"):
            run.fit(model, datamodule=yard_data)
    assert [path.parts[-4] for path in Path().rglob("*.ckpt")] == ["v0"]

    longer = TransAnomaly(iterations=5, visualizer=False, evaluator=False)
    assert run.train(longer, datamodule=yard_data, ckpt_path=RUNS / "latest/weights/lightning/model.ckpt") == [{}]
    assert longer.model.trained_steps == 5
    newest = Path(run.best_model_path).parents[2]
    assert newest == (RUNS / "latest").resolve()
    assert not list(newest.rglob("scores.csv"))  # the first model's visualiser is gone
    assert run.export(longer, "torch").parents[2] == newest
    assert run.export(longer, "torch", ckpt_path=RUNS / "v0/weights/lightning/model.ckpt").parts[-4] == "v0"
    assert longer.model.trained_steps == 5
    assert not list(RUNS.glob("v*/TransAnomaly"))


def test_an_interrupted_test_leaves_nothing_in_the_next(checkpoint, yard, yard_data):
    class FailOnce(Callback):
        failed = False

        def on_test_batch_start(self, trainer, module, batch, index):
            if index == 5 and not self.failed:
                self.failed = True
                raise ZeroDivisionError

    run, model = engine(callbacks=[FailOnce()]), TransAnomaly()
    other = type(yard_data)(yard / "normal", shutil.copytree(yard / "test", "other"), "labels.csv")
    Path("labels.csv").write_text("video,start_frame,end_frame\nevent.mp4,4,20\n")
    with pytest.raises(ZeroDivisionError):
        run.test(model, datamodule=other, ckpt_path=checkpoint)
    assert run.test(model, datamodule=yard_data) == engine().test(
        TransAnomaly(), datamodule=yard_data, ckpt_path=checkpoint
    )
    assert "other" not in (model.visualizer.folder / "scores.csv").read_text()


def test_trainer_arguments_that_equal_lightnings_defaults_are_obeyed(yard_data):
    class Stop(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 3

    model = TransAnomaly("fast", **TINY, iterations=2)
    engine(max_epochs=1000, precision="32-true", callbacks=[Stop()]).fit(model, datamodule=yard_data)
    assert model.model.trained_steps == 3
    assert not model._autocasts


def test_a_label_metric_in_validation_is_refused_before_training(yard_data):
    evaluator = Evaluator(val_metrics=[AUROC(fields=["pred_score", "gt_label"], prefix="image_")])
    with pytest.raises(UsageError, match="image_AUROC needs labels, but validation is on held-out normal"):
        fit(yard_data, model=TransAnomaly("fast", **TINY, evaluator=evaluator))
    with pytest.raises(UsageError, match="pixel_AUROC needs labels"):
        fit(yard_data, callbacks=[ModelCheckpoint(monitor="pixel_AUROC")])


def test_a_video_given_as_a_bare_path_is_pointed_to_videofile(checkpoint, yard):
    for path in (yard / "test/quiet.mp4", yard / "test"):
        with pytest.raises(UsageError, match=r"\A.*--data VideoFile.*\Z"):
            engine().predict(TransAnomaly(), data_path=path, ckpt_path=checkpoint)
    with pytest.raises(UsageError, match="VideoFile"):
        command("predict", *MODEL, "--data", yard / "test/quiet.mp4", "--ckpt_path", checkpoint)


def test_the_graph_logger_logs_the_graph(yard_data):
    logger = AnomalibTensorBoardLogger("board", log_graph=True)
    fit(yard_data, 1, callbacks=[GraphLogger()], logger=logger)
    assert any(
        "Generator" in node.name or "Encoder" in node.name
        for node in EventAccumulator(logger.log_dir).Reload().Graph().node
    )


def test_flags_that_would_be_dropped_are_refused_by_name(checkpoint, data, yard):
    with pytest.raises(ValueError, match="--optimizer cannot serve two networks"):
        command("train", *MODEL, *flags(TINY), *data, "--optimizer=SGD")
    with pytest.raises(ValueError, match=r"--ov_kwargs\.verbose has no use"):
        command("export", *MODEL, "--export_type=openvino", "--ckpt_path", checkpoint, "--ov_kwargs.verbose=true")
    with pytest.raises(UsageError, match="preset is paper but the checkpoint was trained with fast"):
        engine().predict(TransAnomaly("paper"), dataset=VideoFile(yard / "test"), ckpt_path=checkpoint)
    with pytest.raises(UsageError, match="scoring is motion, but the post-processor is a PSNRPostProcessor"):
        TransAnomaly(scoring="motion", post_processor=PSNRPostProcessor())
    with pytest.raises(UsageError, match="resume with fit"):
        engine(strategy="ddp_spawn").train(TransAnomaly(), datamodule=VideoFile(yard), ckpt_path=checkpoint)


def test_a_stock_datamodules_flags_are_used_or_refused_by_name():
    class Sizes(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            sizes.add(len(batch.image))

        on_test_batch_start = on_train_batch_start

    sizes = set()
    ucsd_layout("UCSDped2", label_file=True)
    data = UCSDped("ucsd", train_batch_size=3, eval_batch_size=7, num_workers=0)
    engine(max_steps=1, callbacks=[Sizes()]).train(TransAnomaly("fast", **TINY), datamodule=data)
    assert sizes == {3, 7}
    with pytest.raises(UsageError, match=r"--data\.train_batch_size is 3 and --model\.batch_size is 2"):
        fit(data, model=TransAnomaly("fast", **TINY, batch_size=2))
    for name, value in {"clip_length_in_frames": 9, "frames_between_clips": 3, "val_split_ratio": 0.3}.items():
        with pytest.raises(UsageError, match=rf"--data\.{name} is {value}"):
            fit(UCSDped("ucsd", **{name: value}))


def test_a_caller_that_anomalib_renames_fails_loudly_and_tests_no_old_weights(checkpoint, yard_data, monkeypatch):
    monkeypatch.setattr(Engine, "fit_and_test", Engine.train, raising=False)
    monkeypatch.delattr(Engine, "train")
    with pytest.raises(AttributeError, match="train"):
        engine(max_steps=121).fit_and_test(TransAnomaly(), datamodule=yard_data, ckpt_path=checkpoint)


def test_stock_shanghaitech_is_read_a_scene_at_a_time_with_its_masks():
    masks = np.zeros((50, 64, 96), np.uint8)
    masks[EVENT, 36:60, 60:84] = 1
    Path("shanghai/testing/test_pixel_mask").mkdir(parents=True)
    for number in ("01", "02"):
        write_video(f"shanghai/training/videos/{number}_001.avi", scene(40), rate=24, codec="mpeg4")
        write_frames(f"shanghai/testing/frames/{number}_0014", scene(50, event=EVENT), "{:03d}.jpg")
        np.save(f"shanghai/testing/test_pixel_mask/{number}_0014.npy", masks)
    stock = ShanghaiTech("shanghai", scene=2)
    run, model = engine(max_steps=2), TransAnomaly("fast", **TINY)
    (metrics,) = run.train(model, datamodule=stock)
    assert metrics["pixel_AUROC"] > 0.9
    assert Path(run.best_model_path).parts[-6:-3] == ("ShanghaiTech", "scene02", "v0")
    assert [segment.video.path.name for segment in model.normal_footage().segments] == ["02_001.avi"]
    batches = run.predict(model, datamodule=stock)
    assert [frame for batch in batches for frame in batch.frames[batch.gt_label]] == list(EVENT)

    stock.prepare_data()  # anomalib's own reader must find the same files in this layout
    samples = make_shanghaitech_dataset(Path("shanghai"), 2)
    assert [Path(path).name for path in samples.image_path] == ["02_001.avi", Path(batches[0].video_path[0]).name]
    assert Path(samples.mask_path.iloc[-1]).is_file()
    with pytest.raises(UsageError, match=r"expected ShanghaiTech clips as frames/03_\*; found 01_0014, 02_0014"):
        fit(ShanghaiTech("shanghai", scene=3))


class Doubled(PSNRPostProcessor):
    def raw_score(self, error, raw_map):
        return 2 * super().raw_score(error, raw_map)


class Configuring(TransAnomaly):
    def configure_post_processor(self):
        return Doubled()


def assigned(**settings):
    model = TransAnomaly(**settings)
    model.post_processor = Doubled()
    return model


@pytest.mark.parametrize("make", [partial(TransAnomaly, post_processor=Doubled()), Configuring, assigned])
def test_a_post_processor_is_used_however_it_is_given(make, checkpoint, yard_data):
    trained = fit(yard_data, 1, make(preset="fast", **TINY))
    for model, path in ((TransAnomaly(), trained), (make(), checkpoint)):
        batch = engine().predict(model, datamodule=yard_data, ckpt_path=path)[0]
        torch.testing.assert_close(batch.raw_score, -2 * batch.psnr)


def test_a_pre_processor_or_another_models_post_processor_is_refused(yard_data):
    with pytest.raises(UsageError, match="must derive from CalibratedPostProcessor"):
        TransAnomaly("fast", post_processor=PostProcessor())
    model = TransAnomaly("fast", **TINY)
    model.pre_processor = TransAnomaly.configure_pre_processor()
    with pytest.raises(UsageError, match="takes no pre_processor"):
        fit(yard_data, model=model)
