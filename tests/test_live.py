"""Streams served on loopback, a real RTSP server, and a stand-in for a camera."""

import re
import shutil
import ssl
import subprocess
import time
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest

from anomalib_transanomaly import Detector
from anomalib_transanomaly.video import VideoError, open_source
from servers import files, mjpeg, publish, rtsp_server, serving, without_size
from support import EVENT, decode, read_rows, run, scene, scene_at, scores_of, write_video


def followed(detector, url):
    """Return the frames and results of one connection."""
    rows = list(detector.follow(open_source(url, reconnect_s=0)))
    return [frame for frame, _ in rows], [result for _, result in rows if result]


def test_a_reconnect_restarts_the_history_without_an_alarm_and_hides_the_password(exported):
    with serving(scene(30, 1), scene(30, 2)) as address:
        url = f"http://admin:s3cret@{address}"
        options = ("--reconnect_s", "2", "--video", "true")
        output = run("transanomaly", "score", exported, url, "--output", "out", *options, status=1)
        output += run("transanomaly", "score", exported, url, "--output", "gone", status=1)
        output += run("transanomaly", "score", exported, "--output", "typo", "--threshold", url, status=2)
    rows = read_rows("out/scores.csv")
    assert [int(row["frame"]) for row in rows] == list(range(60))
    assert not any(row["score"] for row in rows[30:34])
    assert all(row["score"] for row in rows[25:30] + rows[55:])
    assert all(float(a["time_s"]) < float(b["time_s"]) for a, b in pairwise(rows))
    assert scores_of(rows).max() < 0.7
    assert not read_rows("out/events.csv")
    assert {row["video"] for row in rows} == {f"http://{address.partition('/')[0]}/***"}
    assert "did not come back" in Path("out/report.html").read_text()
    assert "cannot be opened" in Path("gone/report.html").read_text()
    assert "trying to reconnect" in output
    assert len(decode(next(Path("out/annotated").iterdir()))) == 60
    for text in [output.encode(), *(path.read_bytes() for path in Path().rglob("*") if path.is_file())]:
        assert b"s3cret" not in text


def test_a_source_that_outruns_the_model_is_skipped_through_without_an_alarm(exported):
    detector, seen = Detector.load(exported), []
    with serving(scene(300, 3), speed=10) as address:
        for frame, result in detector.follow(open_source(f"http://{address}", reconnect_s=0)):
            seen.append((frame, result))
            time.sleep(0.05 if frame.image is not None else 0)
    assert [frame.index for frame, _ in seen] == list(range(300))
    assert sum(frame.image is None for frame, _ in seen) > 30
    assert seen[-1][1] is not None
    for at, (_, result) in enumerate(seen):
        assert (result is not None) == (at >= 4 and all(frame.image is not None for frame, _ in seen[at - 4 : at + 1]))
        if result:  # nothing from before a skip reaches it
            detector.reset()
            assert [detector.push(frame.image) for frame, _ in seen[at - 4 : at + 1]][-1].score == result.score < 0.7


def test_a_camera_is_read_as_rgb_until_it_stops(exported, monkeypatch):
    frames = scene(9)

    class Camera:
        def __init__(self, number):
            self.waiting = list(frames) if number == 0 else []

        def isOpened(self):  # noqa: N802
            return bool(self.waiting)

        def get(self, _):
            return 10

        def read(self):
            return (True, self.waiting.pop(0)[..., ::-1].copy()) if self.waiting else (False, None)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    images = [frame.image for frame in open_source(0, reconnect_s=0).frames()]
    np.testing.assert_array_equal(images, frames)
    with pytest.raises(VideoError, match="3: no such file, and no camera"):
        Detector.load(exported).score("3")


def test_a_detector_raises_when_its_source_does_not_come_back(exported):
    results = []
    with serving(scene(20), speed=5) as address, pytest.raises(VideoError, match="did not come back"):
        results.extend(Detector.load(exported, reconnect_s=0.5).score(f"http://{address}"))
    assert len(results) == 16


@pytest.fixture(scope="module")
def rtsp(tmp_path_factory):
    if not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx")
    with rtsp_server(tmp_path_factory.mktemp("rtsp"), "admin", "s3cret") as address:
        yield address


@pytest.mark.parametrize(("stated", "bunch"), [(10, 2), (10, 3), (5, 1), (20, 1)])
def test_rtsp_is_scored_at_its_real_rate_whatever_its_header_and_bunches(exported, rtsp, stated, bunch):
    stamps = [at // bunch * bunch / 10 + at % bunch * 0.004 for at in range(60)]
    url = f"rtsp://admin:s3cret@{rtsp}/real-{stated}-{bunch}"
    with publish(url, scene(60, 4), stamps, stated):
        frames, results = followed(Detector.load(exported), url)
    assert len(frames) >= 30  # a reader joins at a key frame
    assert [result.frame for result in results] == list(range(4, len(frames)))
    assert {frame.spacing for frame in frames} == {1}
    assert not any(result.event for result in results)


def test_rtsp_that_is_slower_than_it_says_or_has_another_password_is_refused_without_the_password(exported, rtsp):
    url = f"rtsp://admin:s3cret@{rtsp}/slow"
    with publish(url, scene(25), np.arange(25) / 5, 10):
        with pytest.raises(VideoError, match=rf"^rtsp://{rtsp}/\*\*\*: cannot be opened .*401"):
            Detector.load(exported).score(url.replace("s3cret", "wrong"))
        with pytest.raises(VideoError, match=rf"^rtsp://{rtsp}/\*\*\*: has 5 frames a second"):
            list(Detector.load(exported).score(url))


def test_a_stream_that_states_no_rate_is_thinned_by_its_arrivals(exported):
    with mjpeg(scene_at(np.arange(120) / 30), rate=30) as address:
        frames, results = followed(Detector.load(exported), f"http://{address}")
    assert sum(not frame.surplus for frame in frames) == pytest.approx(40, abs=8)
    assert len(results) > 20
    with mjpeg(scene(40), rate=10) as address:  # the frames that were read while opening it come all at once
        source = open_source(f"http://{address}", reconnect_s=0)
        assert source.rate == pytest.approx(10, rel=0.15)
        assert sum(result is not None for _, result in Detector.load(exported).follow(source)) >= 30


def test_a_stream_that_comes_back_at_half_its_rate_gives_a_notice_and_no_event(exported, caplog):
    slow = (scene_at(np.arange(40) / 5, 2), 5)
    with serving(scene(30, 1), slow, speed=4) as address:
        rows = list(Detector.load(exported).follow(open_source(f"http://{address}", reconnect_s=1)))
    assert rows[-1][0].spacing == pytest.approx(2)
    assert rows[-1][1]
    assert not any(result and result.event for _, result in rows)
    assert caplog.text.count("frame rate has fallen to 50%") == 1


def test_live_hls_is_scored_whole_by_a_consumer_that_keeps_up_on_average(exported):
    for at, frames in enumerate(np.split(scene(90), 3)):
        write_video(f"s{at}.ts", frames, times=3 * at + np.arange(30) / 10 + 1)

    def playlist():
        ready = min(3, 1 + int((time.monotonic() - started) / 3))
        entries = "".join(f"#EXTINF:3,\ns{at}.ts\n" for at in range(ready)) + "#EXT-X-ENDLIST\n" * (ready == 3)
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}"

    detector, scored = Detector.load(exported), 0
    detector.push(scene(1)[0])  # compiles it
    started = time.monotonic()
    with files(playlist=playlist) as address:
        for _ in detector.score(f"http://{address}/live.m3u8"):  # which ends with the broadcast, and no error
            scored += 1
            time.sleep(0.06)
    assert scored == 86


def test_live_fragmented_mp4_is_live_and_a_file_behind_a_url_is_not(exported):
    fragments = {"format": "mp4", "options": {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000"}}
    with serving(scene(30), scene(30), speed=4, **fragments) as address:
        source = open_source(f"http://{address}", reconnect_s=1)
        assert source.is_live
        assert sum(frame.after_gap for frame in source.frames()) == 1  # it reconnected
    write_video("clip.mp4", scene(30), options={"movflags": "faststart"})
    with files() as address:
        assert len(list(Detector.load(exported).score(f"http://{address}/clip.mp4"))) == 26
    with without_size(write_video("long.mp4", scene(50), options={"movflags": "faststart"})) as address:
        assert len(list(islice(open_source(f"http://{address}").frames(), 60))) == 50


def test_two_live_sources_are_refused_and_one_is_scored_after_the_files(exported, yard):
    with serving(scene(20), speed=5) as one, serving(scene(20), speed=5) as other:
        output = run(
            "transanomaly", "score", exported, f"http://{other}", "rtsp://127.0.0.1:9/", "--output=two", status=1
        )
        sources = (f"http://{one}", yard / "test/quiet.mp4")
        run("transanomaly", "score", exported, *sources, "--output=out", "--reconnect_s=0", status=1)
    assert re.fullmatch(r".* are both live.*transanomaly watch.*\n", output)
    assert not Path("two").exists()
    assert [row["video"][:4] == "http" for row in read_rows("out/scores.csv")] == [False] * 30 + [True] * 20


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate_and_has_a_way_in_for_a_self_signed_one(exported, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-addext", names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    write_video("clip.mp4", scene(60, 10, event=EVENT), options={"movflags": "faststart"})
    write_video("s.ts", scene(20))
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\ns.ts\n#EXT-X-ENDLIST\n"
    with files(tls, lambda: playlist) as address:

        def scored(name="clip.mp4", **options):
            return len(list(Detector.load(exported, **options).score(f"https://{address}/{name}")))

        for name in ("clip.mp4", "all.m3u8"):
            with pytest.raises(VideoError, match=r"TLS connection failed.*verify_tls"):
                scored(name)
        assert scored("all.m3u8", verify_tls="cert.pem") == scored("all.m3u8", verify_tls=False) == 16
        assert scored(verify_tls="cert.pem") == scored(verify_tls=False) == 56
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").resolve()))  # as if the system trusted it
        assert (scored(), scored("all.m3u8")) == (56, 16)
