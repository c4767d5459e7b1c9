"""Rates, gaps, thinning and spacing: on bare stamps, and through a model."""

import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from anomalib.data import Avenue, UCSDped
from hypothesis import given
from hypothesis import strategies as st

from anomalib_transanomaly import Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.data.normal import NormalFootage
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import Clock, Frame, clocked_frames, open_video
from anomalib_transanomaly.video.backlog import kept_current
from anomalib_transanomaly.video.connection import _probed
from anomalib_transanomaly.video.stamps import measure_rate
from support import (
    TINY,
    avenue_layout,
    engine,
    fit,
    read_rows,
    scene,
    scene_at,
    scores_of,
    ucsd_layout,
    write_frames,
    write_video,
)

BLANK = np.zeros((2, 2, 3), np.uint8)
RATES = st.sampled_from([0.2, 0.5, 1, 5, 10, 12.5, 29.97, 60, 120])


def ticked(times, model_rate):
    clock = Clock("a", measure_rate(np.diff(times[:24]), None), model_rate)
    return [clock.tick(Frame(at, time_s, BLANK)) for at, time_s in enumerate(times)]


def gaps(frames):
    return [frame.index for frame in frames if frame.after_gap]


@given(st.sampled_from([12.5, 15, 20, 25, 29.97, 30, 60, 120]))
def test_a_faster_source_is_thinned_to_the_training_rate(rate):
    frames = ticked(np.arange(600) / rate, 10)
    kept = np.array([frame.time_s for frame in frames if not frame.surplus])
    assert len(frames) == 600
    assert np.abs(kept - np.arange(len(kept)) / 10).max() <= 0.51 / rate


@pytest.mark.parametrize("rate", [8, 12])
def test_a_rate_within_a_fifth_keeps_every_frame_and_has_its_true_spacing(rate):
    frames = ticked(np.arange(30) / rate, 10)
    assert not any(frame.surplus or frame.after_gap for frame in frames)
    assert [frame.spacing for frame in frames[4:]] == pytest.approx([10 / rate] * 26)


@given(RATES, st.integers(1, 5), st.floats(0, 0.05))
def test_bunched_and_rounded_stamps_lose_nothing(rate, bunch, within):
    at = np.arange(300)
    frames = ticked(((at // bunch * bunch + at % bunch * within) / rate).round(3), rate)
    assert not any(frame.surplus or frame.after_gap for frame in frames)
    assert {frame.spacing for frame in frames} == {1}


@given(RATES, st.integers(1, 5), st.integers(0, 4))
def test_a_stream_may_be_joined_anywhere_in_a_bunch(rate, bunch, joined):
    at = np.arange(joined, 300)
    times = (at // bunch * bunch + at % bunch * 0.04) / rate
    _, steps, _ = _probed((None, 0, time_s) for time_s in times)
    clock = Clock("a", measure_rate(steps, None), rate, steps.tolist())
    frames = [clock.tick(Frame(0, time_s, BLANK)) for time_s in times]
    assert {(frame.surplus, frame.after_gap, frame.spacing) for frame in frames} == {(False, False, 1)}


@given(RATES, st.integers(0, 99))
def test_jitter_is_no_gap_and_never_makes_motion_look_much_faster(rate, seed):
    times = (np.arange(300) + np.random.default_rng(seed).uniform(0, 0.8, 300)) / rate
    frames = ticked(times, rate)
    assert not any(frame.surplus or frame.after_gap for frame in frames)
    assert min(frame.spacing for frame in frames) > 0.9
    assert np.median([frame.spacing for frame in frames]) == 1


@given(RATES, st.integers(1, 40))
def test_a_few_lost_frames_widen_the_spacing_and_more_are_a_gap(rate, lost):
    frames = ticked(np.delete(np.arange(140), range(50, 50 + lost)) / rate, rate)
    assert gaps(frames) == ([50] if lost > 3 else [])
    widened = [1 + lost / 4 if lost <= 3 and 50 <= at < 54 else 1 for at in range(len(frames))]
    assert [frame.spacing for frame in frames] == pytest.approx(widened)


@given(RATES, st.sampled_from([1.4, 2, 3, 10]))
def test_a_change_of_rate_is_followed_there_and_back(rate, slowing):
    frames = ticked(np.cumsum([1] * 60 + [slowing] * 60 + [1] * 200) / rate, rate)
    assert len(gaps(frames)) <= (0 if slowing < 4 else max(4, rate / slowing / 2))
    assert [frame.spacing for frame in frames[75:120]] == pytest.approx([slowing] * 45, rel=0.05)
    assert {frame.spacing for frame in frames[-50:]} == {1}
    assert not any(frame.surplus for frame in frames)


def test_a_source_that_speeds_up_is_thinned_from_then_on():
    frames = ticked(np.cumsum([0.1] * 60 + [1 / 30] * 180), 10)
    assert not any(frame.surplus for frame in frames[:60])
    assert sum(not frame.surplus for frame in frames[-150:]) == 50


def test_a_slow_consumer_of_a_much_faster_source_still_gets_whole_clips(monkeypatch):
    monkeypatch.setattr("anomalib_transanomaly.video.backlog._MAX_LAG_S", 0)
    frames = list(kept_current(iter(ticked(np.arange(2401) / 120, 10)), head_start_s=0))
    assert [frame.index for frame in frames] == list(range(2401))
    assert all(frame.image is not None for frame in frames[-49:] if not frame.surplus)


def scored(model, times, event_s=(0, 0), frames=None):
    write_video("a.mkv", scene_at(times, 12, event_s) if frames is None else frames, times=times)
    return list(Detector.load(model).score("a.mkv"))


def test_a_camera_that_halves_its_rate_gives_one_notice_no_false_event_and_still_a_true_one(exported, caplog):
    results = scored(exported, np.cumsum([0] + [0.1] * 220 + [0.2] * 100), event_s=(36, 39))
    assert len(results) == 317
    (event,) = {result.event for result in results} - {None}
    assert event.start_s == pytest.approx(36)
    assert caplog.text.count("frame rate has fallen to 50%") == 1


def test_the_same_motion_scores_alike_at_any_rate_and_through_every_interface(checkpoint, exported):
    def high_score(rate):
        return np.quantile([result.score for result in scored(exported, np.arange(16 * rate) / rate)], 0.9)

    unaware = Detector.load(exported)
    at_ten, at_twelve, slower = (high_score(rate) for rate in (10, 12, 25 / 3))
    as_if_at_ten = np.quantile([r.score for f in open_video("a.mkv").frames() if (r := unaware.push(f.image))], 0.9)
    assert slower < as_if_at_ten - 0.03
    assert [at_twelve, slower] == pytest.approx([at_ten] * 2, abs=0.06)

    expected = [result.score for result in Detector.load(exported, precision="f32").score("a.mkv")]
    model, pushing = TransAnomaly(), Detector.load(checkpoint)
    engine().predict(model, dataset=VideoFile("a.mkv"), ckpt_path=checkpoint)
    np.testing.assert_allclose(scores_of(read_rows(model.visualizer.folder / "scores.csv")), expected, atol=1e-4)
    pushed = [pushing.push(frame.image, frame.time_s) for frame in open_video("a.mkv").frames()]
    np.testing.assert_allclose([result.score for result in pushed[40:]], expected[36:], atol=2e-3)


@pytest.mark.parametrize("copies", [2, 3])
def test_frames_that_pad_a_slower_camera_are_left_out(copies):
    frames = scene(20, 2, step=2).repeat(copies, axis=0)
    marked = list(clocked_frames(open_video(write_video("a.mp4", frames)), 10))[12 * copies : 16 * copies]
    assert [frame.surplus for frame in marked] == [frame.index % copies > 0 for frame in marked]
    assert [frame.spacing for frame in marked if not frame.surplus] == pytest.approx([copies] * 4)


def test_a_lone_repeat_and_a_scene_at_rest_are_no_padding():
    frames = scene(60, step=2)
    frames[10], frames[45:] = frames[9], frames[44]
    assert not any(frame.surplus for frame in clocked_frames(open_video(write_video("a.mp4", frames)), 10))


def test_stamps_that_start_again_are_a_gap_in_scoring_and_lose_no_frame_in_training(exported):
    parts = (write_video(f"{seed}.ts", scene(300, seed)) for seed in (1, 2))
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    results = list(Detector.load(exported).score("joined.ts"))
    assert [result.frame for result in results] == [*range(4, 300), *range(304, 600)]
    footage = NormalFootage([open_video("joined.ts")], TransAnomaly("fast", **TINY).clip_spec)
    assert sum(map(len, footage.training_runs())) > 0.85 * 600


def restamped(source, path, times, last_s):
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.time_base = Fraction(1, 90_000)
        for packet, time_s, until in zip(old.demux(video=0), times, [*times[1:], times[-1] + last_s], strict=False):
            packet.stream, packet.time_base = stream, Fraction(1, 90_000)
            packet.pts = packet.dts = round(time_s * 90_000)
            packet.duration = round((until - time_s) * 90_000)
            new.mux(packet)


@pytest.mark.parametrize("indexed_bytes", [0, 2**23], ids=["large", "small"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_files_duration_does_not_decide_what_is_trained_on(monkeypatch, suffix, indexed_bytes):
    monkeypatch.setattr("anomalib_transanomaly.video.file._ALWAYS_INDEXED_BYTES", indexed_bytes)
    plain = write_video("plain.mp4", scene(40), codec="mpeg4")
    restamped(plain, f"claims.{suffix}", np.arange(40) / 10, last_s=20_000)
    restamped(plain, f"pauses.{suffix}", np.arange(40) / 10 + 3600 * (np.arange(40) >= 20), last_s=0.1)
    videos = [open_video(name) for name in (plain, f"claims.{suffix}", f"pauses.{suffix}", plain)]
    footage = NormalFootage(videos, TransAnomaly("fast", **TINY).clip_spec)
    assert [segment.estimated_length for segment in footage.segments] == [40] * 4
    assert sum(len(run.spacings) for run in footage.held_out_runs()) == 16


def test_stamps_far_too_close_together_are_not_believed(exported, caplog):
    restamped(write_video("plain.mp4", scene(40), codec="mpeg4"), "close.mp4", np.arange(40) / 90_000, 1 / 90_000)
    plain, close = ([r.score for r in Detector.load(exported).score(name)] for name in ("plain.mp4", "close.mp4"))
    assert close == plain


def test_stock_data_sets_have_their_rate_and_folders_take_one_or_say_that_they_have_none(caplog):
    ucsd_layout("UCSDped2", label_file=True)
    write_video(avenue_layout() / "training_videos/01.avi", scene(40), rate=25, codec="mpeg4")
    write_frames("frames", scene(40))
    write_video("clip.mp4", scene(50), rate=25)
    sets = (UCSDped("ucsd"), Avenue("avenue"), VideoFolder("frames", frame_rate=12.5), VideoFolder("frames"))
    detectors = [Detector.load(fit(data, 1)) for data in sets]
    assert [detector.frame_rate for detector in detectors] == [10, 25, 12.5, None]
    assert [len(list(detector.score("clip.mp4"))) for detector in detectors] == [16, 46, 21, 46]
    assert caplog.text.count("clip.mp4: has 25 frames a second, but the model does not know") == 1
    assert "see --data.frame_rate" in caplog.text
    with pytest.raises(UsageError, match=r"--data\.frame_rate is 10, but it serves frame folders"):
        fit(VideoFolder("clip.mp4", frame_rate=10))


def test_a_folder_that_is_given_a_rate_is_thinned(exported):
    write_frames("frames", scene(45, step=1 / 3))
    results = list(Detector.load(exported, frame_rate=30).score("frames"))
    assert [result.time_s for result in results] == pytest.approx(np.arange(4, 15) / 10)


def test_a_slow_first_frame_costs_no_later_one():
    frames = kept_current(iter(ticked(np.arange(30) / 10, 10)), head_start_s=0)
    first = next(frames)
    time.sleep(1.5)
    assert [frame.image is not None for frame in (first, *frames)] == [True] * 30
