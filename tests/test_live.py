"""Streams served on loopback, and a stand-in for a camera."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from anomalib_transanomaly import Detector
from anomalib_transanomaly.video import VideoError, open_source
from support import decode, read_rows, run, scene, scores_of


@contextmanager
def serving(*connections, rate=10, speed=1):
    """Serve each list of frames, in time, as H.264 in MPEG-TS to one connection. Later connections are refused."""
    pending = list(connections)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not pending:
                self.send_error(404)
                return
            frames = pending.pop(0)
            self.send_response(200)
            self.end_headers()
            with suppress(OSError, av.FFmpegError), av.open(self.wfile, "w", "mpegts", {"flush_packets": "1"}) as out:
                stream = out.add_stream("libx264", rate, {"tune": "zerolatency", "crf": "10"}, width=96, height=64)
                for frame in frames:
                    out.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
                    time.sleep(1 / rate / speed)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}/live.ts"
        server.shutdown()


def test_a_reconnect_restarts_the_history_without_an_alarm_and_hides_the_password(exported):
    with serving(scene(30, 1), scene(30, 2)) as address:
        url = f"http://admin:s3cret@{address}"
        output = run("transanomaly", "score", exported, url, "--output", "out", "--reconnect_s", "2", "--video", "true")
        output += run("transanomaly", "score", exported, url, "--output", "gone", status=1)
        output += run("transanomaly", "score", exported, "--output", "typo", "--threshold", url, status=2)
    rows = read_rows("out/scores.csv")
    assert [int(row["frame"]) for row in rows] == list(range(60))
    assert not any(row["score"] for row in rows[30:34])
    assert all(row["score"] for row in rows[25:30] + rows[55:])
    assert all(float(a["time_s"]) < float(b["time_s"]) for a, b in pairwise(rows))
    assert scores_of(rows).max() < 0.7
    assert not read_rows("out/events.csv")
    assert {row["video"] for row in rows} == {f"http://{address}"}
    assert "trying to reconnect" in output
    assert len(decode("out/annotated/live.mp4")) == 60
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
