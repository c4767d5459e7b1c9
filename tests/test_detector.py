from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import seed_everything

from anomalib_transanomaly import Detector, TransAnomaly, VideoFolder
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.summary import Curve
from anomalib_transanomaly.runtime import Result
from anomalib_transanomaly.runtime.motion_events import MotionEvents
from anomalib_transanomaly.video import VideoError, open_video
from support import EVENT, EVENT_BOX, TINY, decode, engine, scene, write_video


@pytest.fixture(params=["checkpoint", "exported"])
def model(request):
    return request.getfixturevalue(request.param)


def pushed(detector, frames):
    return [result and result.score for result in map(detector.push, frames)]


def test_pushed_frames_score_as_the_file_and_as_its_first_half(model, yard):
    detector, video = Detector.load(model), yard / "test/event.mp4"
    whole = [None] * 4 + [result.score for result in detector.score(video)]
    assert pushed(detector, decode(video)[:30]) == whole[:30]
    detector.reset()
    buffer = np.empty_like(decode(video)[0])  # a camera driver reuses its buffer
    assert pushed(detector, (np.copyto(buffer, frame) or buffer for frame in decode(video))) == whole


def test_reading_ahead_loses_no_frame_of_a_file_that_is_cut_short(model):
    path = write_video("cut.mp4", scene(100), options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames, results = [], []
    for found, items in ((frames, open_video(path).frames()), (results, Detector.load(model).score(path))):
        with pytest.raises(VideoError, match="truncated"):
            found.extend(items)
    images = [frame.image for frame in takewhile(lambda frame: not frame.damage, frames)]
    assert len(images) > 20
    assert [result.score for result in results] == pushed(Detector.load(model), images)[4:]


def test_streams_share_a_model_and_nothing_else(model):
    detector = Detector.load(model)
    videos = [scene(20, seed) for seed in range(3)]
    alone = [pushed(Detector.load(model), frames) for frames in videos]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda frames: pushed(detector.new_stream(), frames), videos)) == alone


def test_an_obvious_anomaly_is_one_event_with_a_box_in_source_pixels(model):
    write_video("large.mp4", scene(70, 10, event=EVENT).repeat(3, 1).repeat(3, 2))
    detector = Detector.load(model)
    (event,) = detector.events("large.mp4")
    assert event.is_over
    assert (event.start_frame, event.start_s) == (EVENT[0], EVENT[0] / 10)
    assert EVENT[-1] <= event.end_frame <= EVENT[-1] + 5  # while it is among the frames predicted from
    assert event.peak_score == max(result.score for result in detector.score("large.mp4"))
    x1, y1, x2, y2 = np.divide(event.box, 3)
    assert x1 <= EVENT_BOX[0] < EVENT_BOX[2] <= x2 <= 96
    assert y1 <= EVENT_BOX[1] < EVENT_BOX[3] <= y2 <= 64
    assert (x2 - x1) * (y2 - y1) < 96 * 64 / 2
    assert event.peak.anomaly_map.shape == (192, 288)


def test_an_event_is_known_while_it_lasts(exported):
    detector = Detector.load(exported)
    results = [detector.push(frame) for frame in scene(35, 10, event=EVENT)]
    assert [result.frame for result in results[4:] if result.event] == list(range(EVENT[0] + 5, 35))
    assert not results[-1].event.is_over


def test_normal_video_raises_no_event_through_a_repeat_or_a_change_of_light(exported):
    frames = scene(150, 20)
    repeated = frames.copy()
    repeated[[40, 90]] = frames[[39, 89]]
    dimming = (frames * np.linspace(1, 0.75, 150)[:, None, None, None]).astype(np.uint8)
    write_video("plain.mp4", frames)
    write_video("repeat.mp4", repeated)
    write_video("dimming.mp4", dimming)
    detector = Detector.load(exported)
    assert np.mean([result.is_anomalous for result in detector.score("plain.mp4")]) < 0.1
    for name in ("plain", "repeat", "dimming"):
        assert not list(detector.events(f"{name}.mp4")), name


def test_a_coarse_encoders_key_frames_raise_no_event():
    def film(name, length, seed, interval):
        write_video(name, scene(length, seed), prepare=lambda s: s.codec_context.options.update(crf="30", g=interval))

    for seed in range(6):
        film(f"normal/{seed}.mp4", 80, seed, "250")  # so that it never meets a key frame in training
    film("keys.mp4", 150, 20, "12")
    seed_everything(0)
    run = engine(max_steps=120)
    run.fit(TransAnomaly("fast", **TINY), datamodule=VideoFolder("normal"))
    assert not list(Detector.load(run.best_model_path).events("keys.mp4"))


@pytest.mark.parametrize("frame", [np.zeros((64, 96, 3), np.uint8), scene(1)[0]], ids=["black", "frozen"])
def test_a_black_or_frozen_video_has_finite_scores(model, frame):
    detector = Detector.load(model)
    result = [detector.push(frame) for _ in range(6)][-1]
    assert 0 < result.score < 1
    assert np.isfinite([result.psnr, *result.anomaly_map.ravel()]).all()


def test_threshold_and_rate_change_without_retraining(exported, yard):
    def results(**options):
        return list(Detector.load(exported, **options).score(yard / "test/event.mp4"))

    default, strict, loose = results(), results(threshold=0.99), results(false_alarm_rate=0.5)
    assert [(r.score, r.psnr) for r in strict] == [(r.score, r.psnr) for r in default]
    assert not any(result.is_anomalous or result.boxes for result in strict)
    assert all(a.score > b.score and a.psnr == b.psnr for a, b in zip(loose, default, strict=True))


def test_a_faster_source_is_thinned_and_a_slower_one_refused(exported):
    frames = scene(60, step=1 / 3)
    write_video("fast.mp4", frames, rate=30)
    write_video("slow.mp4", frames, rate=5)
    thinned = list(Detector.load(exported).score("fast.mp4"))
    assert [result.frame for result in thinned] == list(range(12, 60, 3))
    assert [result.score for result in thinned] == pushed(Detector.load(exported), decode("fast.mp4")[::3])[4:]
    with pytest.raises(VideoError, match=r"slow\.mp4: has 5 frames a second and the model learnt 10"):
        list(Detector.load(exported).score("slow.mp4"))
    assert len(list(Detector.load(exported, allow_slower=True).score("slow.mp4"))) == 56


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3)), np.zeros((0, 8, 3), np.uint8), None]
)
def test_a_wrong_frame_is_refused(exported, frame):
    with pytest.raises(UsageError, match="RGB uint8"):
        Detector.load(exported).push(frame)


def events_of(alarms):
    builder = MotionEvents(None, 1.0, 10)
    scores = (0.6 + at / 1e4 if alarm else 0.1 for at, alarm in enumerate(alarms))
    results = [Result(at, at / 10, score, 30, 0.5, (1, 1), np.float32([[score]])) for at, score in enumerate(scores)]
    return list(dict.fromkeys(filter(None, map(builder.add, results))))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 15)), max_size=12))
def test_events_cover_every_long_alarm_and_are_apart(runs):
    alarms = [alarm for alarm, length in runs for _ in range(length)]
    events = events_of(alarms)
    for event in events:
        assert alarms[event.start_frame]
        assert alarms[event.end_frame]
        assert sum(alarms[event.start_frame : event.end_frame + 1]) >= 6
        assert event.peak.frame == event.end_frame
    assert all(later.start_s - earlier.end_s > 1 for earlier, later in zip(events, events[1:], strict=False))  # noqa: RUF007
    for at in range(len(alarms) - 5):
        if all(alarms[at : at + 6]):
            assert any(event.start_frame <= at and at + 5 <= event.end_frame for event in events)


def test_a_glitch_is_no_event_and_flicker_is_one():
    assert not events_of(([False] * 10 + [True] * 5) * 4)
    (event,) = events_of([False] * 3 + [True, False] * 20)
    assert (event.start_frame, event.end_frame) == (3, 41)


def test_the_reports_curve_stays_small_and_keeps_its_peaks():
    curve = Curve()
    for at in range(100_000):
        curve.add(at, 0.9 if at == 77_777 else 0.2)
    assert 500 <= len(curve.points) <= 1000
    assert (77_777, 0.9) in curve.points


@pytest.mark.parametrize("device", ["AUTO", "AUTO:CPU", "CPU", "cpu"])
def test_a_device_may_be_spelled_as_torch_or_openvino_does(model, device):
    expected = pushed(Detector.load(model, device="cpu", precision="f32"), scene(5))[-1]
    assert pushed(Detector.load(model, device=device, precision="f32"), scene(5))[-1] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("device", ["gpu.9", "cuda:9", "meta", "toaster", "HETERO:NOTHING"])
def test_a_device_that_is_not_there_gets_one_line(model, device):
    with pytest.raises(UsageError, match=rf"(?i)^.*device (is )?{device}.*\Z"):
        Detector.load(model, device=device)


def test_a_mask_silences_what_it_covers_and_nothing_else(model, yard):
    def results(**options):
        return list(Detector.load(model, **options).score(yard / "test/event.mp4"))

    for name, (x1, y1, x2, y2) in {
        "over.jpg": EVENT_BOX,
        "beside.png": (0, 44, 8, 64),
        "all.png": (0, 0, 96, 64),
    }.items():
        mask = np.zeros((640, 960), np.uint8)
        mask[max(0, 10 * y1 - 80) : 10 * y2 + 40, max(0, 10 * x1 - 120) : 10 * x2 + 120] = 255
        PIL.Image.fromarray(mask).save(name)
    plain, over, beside = results(), results(ignore="over.jpg"), results(ignore="beside.png")
    assert not any(result.event for result in over)
    assert [result.psnr for result in over] == [result.psnr for result in plain]
    assert [result.score for result in beside if result.frame in EVENT] == [r.score for r in plain if r.frame in EVENT]
    for name, cause in {"all.png": "covers the whole picture", "missing.png": "No such file"}.items():
        with pytest.raises(UsageError, match=f"^ignore: .*{cause}"):
            results(ignore=name)
