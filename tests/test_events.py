"""Events that a guard can believe: what raises each kind, what does not, and how a user corrects them."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import seed_everything

from anomalib_transanomaly import Detector, TransAnomaly, VideoFolder
from anomalib_transanomaly.data import normal
from anomalib_transanomaly.data.sampling import chosen_by_activity
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.scene import Incidents, Survey, survey
from anomalib_transanomaly.scene.incidents import sustained
from anomalib_transanomaly.scene.looks import look_at, settled
from anomalib_transanomaly.scoring.flow import steady_flow
from anomalib_transanomaly.video import open_video
from street import BAG, FAULTS, NUISANCES, SMALL, as_video, shifted, street
from support import contents, decode, engine, fit, infer, read_rows, run, write_video


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("street")
    for seed in range(3):
        write_video(root / f"normal/{seed}.mp4", street(20, seed))
    seed_everything(0)
    return fit(VideoFolder(root / "normal"), 100, TransAnomaly("fast", **SMALL), default_root_dir=root)


@pytest.fixture(scope="module")
def model(trained):
    return engine().export(TransAnomaly(), "openvino", trained.parent / "export", ckpt_path=trained)


def watched(model, frames, **options):
    """Return each event, with the time at which it became known."""
    detector, known = Detector.load(model, **options), {}
    for result in filter(None, map(detector.push, frames)):
        for event in result.events:
            known.setdefault(event, result.time_s)
    return known


@pytest.mark.parametrize("nuisance", NUISANCES)
def test_a_nuisance_raises_nothing_and_hides_no_wrong_way_car(model, nuisance):
    assert not watched(model, NUISANCES[nuisance](street(15, 7)))
    ((event, known_s),) = watched(model, NUISANCES[nuisance](street(15, 7, wrong_way=[3]))).items()
    assert event.kind == "motion"
    assert 3 <= known_s < 7
    assert known_s - 2.5 < event.start_s < known_s  # it is dated from the alarms that led up to it
    assert event.box[1] < 54 < event.box[3]


def test_a_bag_is_one_still_event_and_then_the_background(model):
    ((event, known_s),) = watched(model, street(200, 8, bag=(5, 999))).items()
    assert (event.kind, event.is_over) == ("still", True)
    assert event.start_s == pytest.approx(5, abs=1.5)
    assert known_s < 5 + 10
    assert 45 < event.end_s < 120
    assert np.abs(np.subtract(event.box, BAG)).max() <= 14
    assert event.peak_score > 0.5


def test_what_only_pauses_or_is_masked_is_no_still_event(model):
    assert not watched(model, street(20, 8, bag=(5, 8)))
    mask = np.zeros((128, 192), np.uint8)
    mask[BAG[1] - 4 : BAG[3] + 4, BAG[0] - 4 : BAG[2] + 4] = 255
    PIL.Image.fromarray(mask).save("mask.png")
    assert not watched(model, street(20, 8, bag=(5, 99)), ignore="mask.png")


def test_events_of_two_kinds_overlap_and_each_keeps_its_row(model):
    write_video("both.mp4", street(45, 8, bag=(0, 28), wrong_way=[10]))
    run("transanomaly", "score", model, "both.mp4", "--output=out")
    rows, events = read_rows("out/events.csv"), list(Detector.load(model).events("both.mp4"))
    assert list(rows[0])[-3:] == ["id", "kind", "reason"]
    assert [row["kind"] for row in rows] == ["still", "motion"]
    assert [(row["id"], int(row["end_frame"])) for row in rows] == [(each.id, each.end_frame) for each in events]
    assert events[0].id != events[1].id
    assert events[0].end_s == pytest.approx(29, abs=2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_blind_camera_is_one_camera_event_within_5_s(model, fault):
    reason, change = FAULTS[fault]
    frames = street(22, 9)
    frames[40:140] = change(frames[40:140])
    ((event, known_s),) = watched(model, frames).items()
    assert (event.kind, event.reason, event.is_over) == ("camera", reason, True)
    assert 4 <= event.start_s <= known_s <= 4 + 5


def test_a_room_that_is_dark_and_at_rest_every_night_is_no_fault():
    dark = as_video(np.full((120, 128, 192), 6))
    write_video("normal/day.mp4", street(30))
    write_video("normal/night.mp4", dark)
    checkpoint = fit(VideoFolder("normal"), 3, TransAnomaly("fast", **SMALL))
    assert not watched(checkpoint, dark)
    assert [event.reason for event in watched(checkpoint, street(8, place=5))] == ["moved"]


def test_skipping_quiet_frames_gives_the_same_events(model):
    frames = street(40, 3, cars=False, wrong_way=[8], bag=(24, 99))
    every, skipping = (watched(model, frames, skip_quiet=skip) for skip in (False, True))
    assert [event.kind for event in every] == [event.kind for event in skipping] == ["motion", "still"]
    for one, other in zip(every, skipping, strict=True):
        assert (one.start_frame, one.end_frame) == pytest.approx((other.start_frame, other.end_frame), abs=3)
    detector = Detector.load(model, skip_quiet=True)
    assert len({result.score for result in filter(None, map(detector.push, frames[:70]))}) == 1


def test_fewer_false_events_an_hour_raise_the_bar_and_leave_the_scores(model):
    frames = street(12, 7, wrong_way=[1])
    assert watched(model, frames)
    assert not watched(model, frames, false_events_per_hour=1e-30)
    with pytest.raises(UsageError, match="false_events_per_hour is 0"):
        Detector.load(model, false_events_per_hour=0)


@pytest.mark.parametrize("per_hour", [0.5, 4])
def test_the_bar_gives_its_share_of_the_rate_on_fresh_video(per_hour):
    rng, hours = np.random.default_rng(0), 200
    known, fresh = (rng.gumbel(size=hours * 3600).astype(np.float32) for _ in range(2))
    bar = Incidents.of([known], 1, 1, hours * 3600).bar_db(per_hour)
    assert (fresh > bar).sum() / hours == pytest.approx(per_hour / 2, rel=0.3)
    assert Incidents.of([known[:60]], 1, 1, 60).bar_db(per_hour) > known[:60].max() + 0.5


@given(st.lists(st.floats(-9, 9, width=32), min_size=1, max_size=40), st.integers(1, 6))
def test_a_sustained_level_is_what_half_of_the_last_frames_reach(scores, count):
    windows = (sorted(scores[max(0, at + 1 - 2 * count) : at + 1]) for at in range(len(scores)))
    expected = [window[-count] if len(window) >= count else -np.inf for window in windows]
    assert sustained(np.float32(scores), count).tolist() == expected


@given(st.sampled_from([1, 3, 5, 7]), st.integers(0, 99))
def test_a_settled_picture_is_the_median(count, seed):
    looks = np.random.default_rng(seed).integers(0, 255, (count, 4, 4), dtype=np.uint8)
    assert np.array_equal(settled(list(looks)), np.median(looks, axis=0))


@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(0.6, 1.4))
def test_flow_measures_an_object_and_not_the_cameras_shake_or_gain(x, y, gain):
    ground = np.tile(street(0.1, cars=False)[0, :, :128, 0], (2, 2)).astype(float)
    before, after = ground.copy(), ground.copy()
    before[100:148, 100:148] = after[100:148, 102:150] = ground[:48, :48]
    pair = (torch.tensor(each[None, None] / 127.5 - 1).float() for each in (before, gain * shifted(after, x, y)))
    flow = steady_flow(*pair)[0]
    # A shift resamples fine texture, which counts as noise, and the damping then reads speeds low.
    is_shaken = max(abs(x), abs(y)) > 0
    assert flow[:, 29:34, 29:34].mean(dim=(1, 2)).tolist() == pytest.approx([2, 0], abs=0.8 if is_shaken else 0.4)
    assert flow[:, 4:20, 4:60].abs().mean() < (0.35 if is_shaken else 0.05)


@given(st.lists(st.floats(0, 1e4), min_size=1, max_size=60), st.integers(1, 30))
def test_segments_are_chosen_once_each_and_the_busiest_first(activity, count):
    chosen = chosen_by_activity(activity, count)
    assert len(chosen) == min(count, len(activity))
    weights = [chosen[at] for at in sorted(chosen, key=activity.__getitem__)]
    assert weights == sorted(weights, reverse=True)
    assert min(weights) >= 1


def test_a_long_recording_is_learnt_where_things_happen(monkeypatch, caplog):
    monkeypatch.setattr(normal, "MAX_FRAMES", 640)
    quiet = street(130, cars=False)
    write_video("normal/day.mp4", np.concatenate([quiet, street(20), quiet]))
    footage = VideoFolder("normal").normal_footage(TransAnomaly("fast", **SMALL).clip_spec)
    busy = [segment for segment in footage.segments if segment.stop > 1300 and segment.start < 1500]
    assert busy[0].start <= 1300 < 1500 <= busy[-1].stop
    assert len(busy) < len(footage.segments) <= 5
    assert sum(each.weight * each.estimated_length for each in footage.segments) == pytest.approx(2800, rel=0.3)
    fit(VideoFolder("normal"), 2, TransAnomaly("fast", **SMALL))
    assert "too little activity: something moves in about 21 of its 280 seconds" in caplog.text
    assert "4.7 minutes of normal video are too few to measure 0.5 false events an hour" in caplog.text


@pytest.mark.parametrize("name", ["long.mp4", "long.ts", "long.mkv"])
def test_footage_too_large_to_decode_is_surveyed_at_its_key_frames(monkeypatch, name):
    monkeypatch.setattr(survey, "_DECODING_S", 0.01)
    path = write_video(name, street(40), prepare=lambda stream: stream.codec_context.options.update(g="20"))
    found, frames = Survey([open_video(path)], 10), decode(path)
    numbers = found.recordings[0].numbers
    assert 8 < len(numbers) < 20
    assert numbers[-1] > 340
    for at, number in enumerate(numbers):
        assert np.array_equal(found[at], look_at(frames[number]))
    assert min(found.flickers) > 0.1


def test_a_few_odd_seconds_do_not_become_usual(caplog):
    for seed in range(4):
        write_video(f"normal/{seed}.mp4", street(25, seed, wrong_way=[21] if seed == 2 else []))
    seed_everything(0)
    checkpoint = fit(VideoFolder("normal"), 30, TransAnomaly("fast", **SMALL))
    assert "2.mp4: frames 2" in caplog.text
    frames = street(6, 7, wrong_way=[0])
    assert np.mean([each.is_anomalous for each in map(Detector.load(checkpoint).push, frames) if each][10:35]) > 0.9


@pytest.mark.parametrize("kind", ["model", "trained"])
def test_calibrating_on_a_false_alarm_dismisses_it_and_nothing_else(request, kind):
    old = request.getfixturevalue(kind)
    before = contents(old.parent)
    write_video("false.mp4", street(14, 7, wrong_way=[1]))
    output = run("transanomaly", "calibrate", old, "false.mp4", "--output=new", PYTHONPROFILEIMPORTTIME="1")
    assert (" torch\n" in output) == (kind == "trained")
    assert contents(old.parent) == before
    new = Path("new", old.name)
    assert not list(Detector.load(new).events("false.mp4"))
    again = street(14, 11, wrong_way=[2])
    assert watched(old, again)
    assert not watched(new, again)
    assert [event.kind for event in watched(new, street(12, 7, bag=(1, 99)))] == ["still"]
    assert [event.kind for event in watched(new, street(36, 7)[::3])] == ["motion"]  # three times as fast
    assert "is not empty" in run("transanomaly", "calibrate", old, "false.mp4", "--output=new", status=1)
    if kind == "model":
        scores = [result.score for result in Detector.load(new, precision="f32").score("false.mp4")]
        np.testing.assert_allclose(infer(new, decode("false.mp4")[:50]).pred_score, scores[:46], atol=1e-4)


@pytest.mark.parametrize("change", [{"bag": (1, 99)}, {"place": 5}])
def test_calibrating_accepts_a_new_object_or_a_new_view(model, change):
    write_video("now.mp4", street(15, 7, **change))
    assert list(Detector.load(model).events("now.mp4"))
    run("transanomaly", "calibrate", model, "now.mp4", "--output=new")
    assert not watched("new/model.xml", street(15, 8, **change))
    assert [event.reason for event in watched("new/model.xml", street(6, place=7))] == ["moved"]
