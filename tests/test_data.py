"""Own footage and the stock datamodules."""

import shutil
import threading
from collections import Counter
from itertools import count, islice
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from anomalib.data import Avenue, MVTecAD, UCSDped
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from anomalib_transanomaly import Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.data import clips, normal
from anomalib_transanomaly.data.clips import clips_of, moved
from anomalib_transanomaly.data.normal import NormalFootage, TrainingSamples
from anomalib_transanomaly.data.reading_ahead import chained_ahead
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import VideoError, folder, open_video
from support import (
    EVENT,
    TINY,
    TINY_PAPER,
    avenue_layout,
    engine,
    read_rows,
    scene,
    scores_of,
    ucsd_layout,
    write_frames,
    write_video,
)


def train(data, **settings):
    run, model = engine(max_steps=2), TransAnomaly("fast", **TINY | settings)
    return run, model, run.train(model, datamodule=data)


def test_mixed_unlabelled_footage_trains_and_leaves_out_what_cannot_be_used(caplog):
    write_video("normal/a.mp4", scene(40))
    write_video("normal/b.avi", scene(120)[:, :48, :48], rate=30, codec="mpeg4")
    write_frames("normal/day/c", scene(30), "{}.jpg")
    write_video("normal/short.mp4", scene(3))
    Path("normal/broken.mp4").write_text("text")
    run, _, results = train(VideoFolder("normal"))
    assert not any(results)
    assert "short.mp4: left out, with 3 frames" in caplog.text
    assert "broken.mp4: cannot be opened" in caplog.text
    detector = Detector.load(run.best_model_path)
    assert detector.frame_rate == 10
    assert len(list(detector.score("normal/a.mp4"))) == 36


def test_a_missing_empty_or_too_short_folder_is_explained():
    with pytest.raises(VideoError, match=r"normal: no such file or folder\. Expected"):
        train(VideoFolder("normal"))
    Path("normal").mkdir()
    Path("normal/notes.txt").touch()
    with pytest.raises(VideoError, match=r"holds no video; found notes\.txt. Expected .*monday\.mp4"):
        train(VideoFolder("normal"))
    write_video("normal/short.mp4", scene(3))
    with pytest.raises(UsageError, match=r"must have \d+ consecutive frames"):
        train(VideoFolder("normal"))


def test_a_wrong_label_stops_the_run_before_training(yard):
    Path("labels.csv").write_text("video,start_frame,end_frame\nquiet.mp4,20,30\n")
    with pytest.raises(UsageError, match=r"row 2: frames 20 to 30 are past the end of quiet\.mp4, which has 30"):
        train(VideoFolder(yard / "normal", yard / "test", "labels.csv"))
    assert not list(Path().rglob("*.ckpt"))


def numbered_videos(*lengths):
    """Frame folders whose pixels spell the video and the frame."""
    for video, length in enumerate(lengths):
        write_frames(
            f"normal/{video}", [np.full((4, 4, 3), (video, at // 256, at % 256), np.uint8) for at in range(length)]
        )
    return [open_video(f"normal/{video}") for video in range(len(lengths))]


def numbers(frames):
    pixels = frames[:, :, 0, 0] if frames.dtype == torch.uint8 else (frames[:, :, 0, 0] * 255).round()
    return [(video, 256 * high + low) for video, high, low in pixels.int().tolist()]


def test_samples_are_consecutive_and_a_tenth_of_every_video_is_held_out(monkeypatch):
    videos, reads, read_image = numbered_videos(100, 300, 11), Counter(), folder.read_image
    monkeypatch.setattr(folder, "read_image", lambda path, **_: reads.update([path]) or read_image(path))
    footage = NormalFootage(videos, TransAnomaly(**TINY_PAPER).clip_spec)
    trained = set()
    for sample in map(numbers, TrainingSamples(footage)):
        video, first = sample[0]
        assert sample == [(video, first + at) for at in range(6)]
        trained.update(sample)
    held_out = {frame for run in footage.held_out_runs() for frame in numbers(run.frames)[4:]}
    assert not trained & held_out
    assert Counter(video for video, _ in held_out) == {0: 10, 1: 30, 2: 1}
    assert len(trained) > 0.85 * 411
    assert set(reads.values()) == {1}


def test_long_footage_is_sampled_over_all_its_length_and_decoded_only_when_needed(monkeypatch):
    monkeypatch.setattr(normal, "MAX_FRAMES", 100)
    monkeypatch.setattr(normal, "_SAMPLED_SEGMENT_FRAMES", 25)
    videos, reads, read_image = numbered_videos(1000), [], folder.read_image
    monkeypatch.setattr(folder, "read_image", lambda path, **_: reads.append(int(path.stem) - 1) or read_image(path))
    samples = TrainingSamples(NormalFootage(videos, TransAnomaly(**TINY_PAPER).clip_spec))
    assert len(reads) <= 1000 / 10 + 24 * 11  # the survey: a look a second, and its probes
    reads.clear()
    samples[0]
    assert len(reads) == 25
    list(samples)
    assert reads[::25] == [100, 350, 600, 850]


def labelled_frames(batches):
    found = {}
    for batch in batches:
        found.setdefault(Path(batch.video_path[0]).stem, []).extend(batch.frames[batch.gt_label].tolist())
    return found


def test_stock_ucsd_gets_every_frame_and_labels_for_clips_without_masks():
    ucsd_layout("UCSDped1", label_file=True)
    data = UCSDped("ucsd", "UCSDped1")
    run, model, (metrics,) = train(data)
    assert metrics["pixel_AUROC"] > 0.9
    assert Path(run.best_model_path).parts[-6:-3] == ("UCSDped", "UCSDped1", "v0")
    batches = run.predict(model, datamodule=data)
    assert sum(len(batch.frames) for batch in batches) == 2 * 56
    assert labelled_frames(batches) == {"Test001": list(EVENT), "Test002": [5, 6, 58, 59]}
    assert vars(data).keys() == vars(UCSDped("ucsd", "UCSDped1")).keys()  # untouched, for the next model


def test_stock_ucsd_takes_labels_from_masks_when_there_is_no_label_file():
    root = ucsd_layout("UCSDped2")
    with pytest.raises(UsageError, match="Test002: has no labels"):
        train(UCSDped("ucsd"))
    shutil.rmtree(root / "Test/Test002")
    run, model, _ = train(UCSDped("ucsd"))
    assert labelled_frames(run.predict(model, datamodule=UCSDped("ucsd"))) == {"Test001": list(EVENT)}


def test_a_plain_loader_of_stock_clips_scores_the_same(checkpoint):
    shutil.rmtree(ucsd_layout("UCSDped2") / "Test/Test002")
    for junk in Path("ucsd").rglob("._*"):
        junk.unlink()
    stock = UCSDped("ucsd", clip_length_in_frames=5, frames_between_clips=1)
    stock.setup()
    loader = DataLoader(stock.test_data, 7, collate_fn=stock.test_data.collate_fn)
    plain, ours = (
        torch.cat([batch.pred_score for batch in engine().predict(TransAnomaly(), ckpt_path=checkpoint, **data)])
        for data in ({"dataloaders": loader}, {"datamodule": stock})
    )
    torch.testing.assert_close(plain, ours, atol=1e-4, rtol=0)


def test_stock_avenue_works_when_placed_by_hand():
    avenue_layout()
    run, model, (metrics,) = train(Avenue("avenue"))
    assert metrics["pixel_AUROC"] > 0.9
    assert labelled_frames(run.predict(model, datamodule=Avenue("avenue"))) == {"01": list(EVENT)}


def test_data_that_the_model_cannot_use_is_refused_by_name():
    ucsd_layout("UCSDped2")
    with pytest.raises(UsageError, match=r"--data\.target_frame is first"):
        train(UCSDped("ucsd", target_frame="first"))
    with pytest.raises(UsageError, match="cannot read MVTecAD"):
        train(MVTecAD("."))


@pytest.mark.parametrize("damage", ["cut", "real"])
def test_a_damaged_frame_is_named_gets_no_score_and_shifts_nothing(checkpoint, caplog, request, damage):
    write_frames("clean", scene(30), "{:03d}.tif")
    path = shutil.copytree("clean", Path("damaged")) / "013.tif"
    if damage == "real":
        shutil.copyfile(request.getfixturevalue("shared") / "oddities/ped1-Test017-142.tif", path)
    else:
        path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(OSError, match=r"truncated|decoder error|broken data|-2"):
        PIL.Image.open(path).load()
    scored = [*range(4, 12), *range(17, 30)]
    clean = {result.frame: result.score for result in Detector.load(checkpoint).score("clean")}

    model = TransAnomaly()
    engine().predict(model, dataset=VideoFile("damaged"), ckpt_path=checkpoint)
    rows = read_rows(model.visualizer.folder / "scores.csv")
    assert [int(row["frame"]) for row in rows if row["score"]] == scored
    np.testing.assert_allclose(scores_of(rows), [clean[at] for at in scored], atol=1e-4)
    assert {r.frame: r.score for r in Detector.load(checkpoint).score("damaged")} == {at: clean[at] for at in scored}
    assert caplog.text.count("frame 12 is damaged") == 2
    assert "013.tif" in caplog.text


def test_real_avenue_files_train_and_score(shared):
    run, model = engine(max_steps=2, limit_val_batches=1), TransAnomaly("fast", **TINY)
    run.fit(model, datamodule=Avenue(shared / "avenue"))
    batches = run.predict(model, datamodule=Avenue(shared / "avenue"))
    assert [frame for batch in batches if "08" in batch.video_path[0] for frame in batch.frames] == list(range(4, 36))
    assert len(labelled_frames(batches)["08"]) == 32


def test_the_engine_thins_a_faster_video_as_the_detector_does_and_refuses_a_slower_one(checkpoint, caplog):
    write_video("clips/fast.mp4", scene(60, step=1 / 3), rate=30)
    write_video("clips/slow.mp4", scene(20), rate=5)
    model = TransAnomaly()
    engine().predict(model, dataset=VideoFile("clips"), ckpt_path=checkpoint)
    rows = read_rows(model.visualizer.folder / "scores.csv")
    assert len(rows) == 60
    expected = [result.score for result in Detector.load(checkpoint).score("clips/fast.mp4")]
    np.testing.assert_allclose(scores_of(rows), expected, atol=1e-4)
    assert "slow.mp4: has 5 frames a second" in caplog.text
    with pytest.raises(VideoError, match="has 5 frames a second"):
        engine().predict(model, dataset=VideoFile("clips/slow.mp4"))


@pytest.mark.parametrize("overlapping", [True, False])
def test_clips_reach_a_device_whole_and_overlapping_ones_stay_one_run(overlapping):
    clips = clips_of(torch.rand(9, 3, 4, 4)) if overlapping else torch.rand(5, 5, 3, 4, 4)
    arrived = moved(clips, torch.device("cpu"))
    assert torch.equal(arrived, clips)
    assert arrived.untyped_storage().nbytes() == (9 if overlapping else 25) * clips[0, 0].nbytes


@given(st.lists(st.lists(st.integers(), max_size=9), max_size=6), st.integers(1, 4), st.integers(1, 4))
def test_reading_ahead_keeps_every_item_and_the_order(sources, threads, depth):
    assert list(chained_ahead(sources, threads, depth)) == [item for source in sources for item in source]


def test_reading_ahead_is_bounded_passes_errors_on_and_leaves_no_thread():
    before, endless = set(threading.enumerate()), [count() for _ in range(3)]
    items = chained_ahead(endless, threads=2, depth=4)
    assert list(islice(items, 10)) == list(range(10))
    items.close()
    first, second, third = map(next, endless)
    assert (first <= 14, second <= 4, third) == (True, True, 0)
    with pytest.raises(ZeroDivisionError):
        list(chained_ahead([[1], (1 / each for each in (1, 0))], threads=2, depth=4))
    assert set(threading.enumerate()) <= before


def test_a_test_with_cores_to_spare_reads_in_threads_and_gives_the_same_results(checkpoint, yard_data, monkeypatch):
    results, readers, resized = [], [], clips.resized
    monkeypatch.setattr(clips, "resized", lambda *each: readers[-1].add(threading.current_thread()) or resized(*each))
    for cores in (1, 64):
        monkeypatch.setattr("cv2.getNumberOfCPUs", lambda cores=cores: cores)
        readers.append(set())
        model = TransAnomaly()
        metrics = engine().test(model, datamodule=yard_data, ckpt_path=checkpoint)
        results.append((metrics, read_rows(model.visualizer.folder / "scores.csv")))
    assert [len(each) for each in readers] == [1, 2]
    assert results[0] == results[1]
