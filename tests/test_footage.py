"""What is taken from a folder, and what is left out."""

import os
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from anomalib_transanomaly import TransAnomaly, VideoFolder
from anomalib_transanomaly.video import VideoError, find_videos, open_video
from anomalib_transanomaly.video.decoding import Decoder
from support import EVENT, engine, read_rows, run, scene, scores_of, write_frames, write_video


@pytest.mark.parametrize("folder", ["cam", "cam/snapshots"])
def test_snapshots_among_videos_are_left_out_and_named(folder, caplog):
    write_video("cam/a.mp4", scene(9))
    write_frames("cam/frames", scene(40))
    write_frames(folder, [scene(1, seed)[0] for seed in range(49)], "snap{}.jpg")
    assert find_videos("cam") == ["cam/a.mp4", "cam/frames"]
    assert f"{folder}: left out 49 still images: snap1.jpg, " in caplog.text


def test_frames_stay_beside_their_preview_at_rest_or_when_they_are_all_there_is():
    write_video("cam/moving/preview.mp4", scene(9))
    write_frames("cam/moving", scene(40))
    write_frames("cam/at-rest", scene(20, step=0))
    assert find_videos("cam") == ["cam/at-rest", "cam/moving", "cam/moving/preview.mp4"]
    write_frames("slow/monday", scene(20, step=20))
    assert find_videos("slow") == ["slow/monday"]


@pytest.mark.parametrize("masks", ["Test002_gt", "Test002-truth", "masks/Test002", "GroundTruth"])
def test_masks_are_not_scored_as_video(masks, caplog):
    write_frames("test/Test002", scene(50, 10, event=EVENT))
    write_frames("test/Test002_night", scene(12, 11))
    marked = np.zeros((50, 64, 96), np.uint8)
    marked[EVENT, 36:60, 60:84] = 255
    write_frames(f"test/{masks}", marked, "{:03d}.bmp")
    assert find_videos("test") == ["test/Test002", "test/Test002_night"]
    assert f"test/{masks}: left out 50 masks" in caplog.text


def test_leftovers_are_left_out_and_a_linked_video_counts_once(caplog):
    video = write_video("cam/z/real.mp4", scene(9))
    for junk in (
        "@eaDir/real.mp4/SYNOVIDEO.mp4",
        "#recycle/a.mp4",
        "$RECYCLE.BIN/a.mp4",
        "lost+found/a.mp4",
        ".Trash/a.mp4",
    ):
        write_video(f"cam/{junk}", scene(5))
    write_frames("cam/frames", scene(6))
    write_frames("cam/frames", scene(1), "Folder.jpg")
    Path("cam/a.mp4").symlink_to("z/real.mp4")
    Path("cam/again").symlink_to("frames")
    Path("cam/z/second.mp4").hardlink_to(video)
    os.mkfifo("cam/pipe.mp4")
    assert find_videos("cam") == ["cam/frames", "cam/z/real.mp4"]
    assert open_video("cam/frames").count_frames() == 6
    for named in ("#recycle", "@eaDir", "cam/a.mp4: left out, since it is cam/z/real.mp4 again"):
        assert named in caplog.text


def test_a_link_to_itself_and_very_deep_folders_cost_no_other_video(exported):
    write_video("cam/a.mp4", scene(9))
    Path("cam/loop.mp4").symlink_to("loop.mp4")
    Path("cam/loop").symlink_to("loop")
    folders = [Path("cam", *"d" * depth) for depth in range(1, 1101)]
    for folder in folders:
        folder.mkdir()
    deep = write_video(folders[-1] / "deep.mp4", scene(9))
    try:
        output = run("transanomaly", "score", exported, "cam", "--output=out", status=1)
    finally:  # pytest's own clean-up recurses
        deep.unlink()
        for folder in reversed(folders):
            folder.rmdir()
    assert "Traceback" not in output
    assert output.count("loop.mp4") == 1
    assert len(scores_of(read_rows("out/scores.csv"))) == 10


@pytest.mark.parametrize(
    "stored",
    [
        lambda grey: grey.astype("u2") * 2 + 7700,
        lambda grey: grey.astype("u2") * 16,
        lambda grey: grey.astype("f4") / 17 + 290,
        lambda grey: grey.astype("f4") / 255,
    ],
    ids=["counts", "12-bit", "kelvin", "unit"],
)
def test_deep_frames_that_8_bits_would_flatten_are_refused_with_the_reason(stored):
    Path("thermal").mkdir()
    for at, grey in enumerate(scene(6)[..., 0]):
        cv2.imwrite(f"thermal/{at}.tiff", stored(grey))
    with pytest.raises(VideoError, match=r"pixels span .* of 256 grey levels\. Convert it to 8 bits"):
        open_video("thermal")


def test_so_is_such_a_video():
    with av.open("thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=96, height=64, pix_fmt="gray16le")
        counts = scene(1)[0, ..., 0].astype("u2") * 2 + 7700
        container.mux(stream.encode(av.VideoFrame.from_ndarray(counts, format="gray16le")) + stream.encode())
    with pytest.raises(VideoError, match="grey levels"):
        list(open_video("thermal.mkv").frames())


def test_any_error_in_one_video_costs_the_engine_no_other(checkpoint, yard, monkeypatch, caplog):
    convert = Decoder._as_shown
    monkeypatch.setattr(
        Decoder, "_as_shown", lambda self, picture: 1 / 0 if "event" in self._name else convert(self, picture)
    )
    model = TransAnomaly()
    engine().test(model, datamodule=VideoFolder(yard / "normal", yard / "test"), ckpt_path=checkpoint)
    assert "event.mp4: cannot be read (ZeroDivisionError)" in caplog.text
    assert len(scores_of(read_rows(model.visualizer.folder / "scores.csv"), "quiet.mp4")) == 26
