"""``transanomaly score``, as a user runs it."""

import base64
import re
import shutil
import signal
import time
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest

from anomalib_transanomaly import Detector
from servers import serving
from support import (
    EVENT,
    contents,
    decode,
    finish,
    in_browser,
    read_rows,
    run,
    scene,
    scores_of,
    start,
    wait_for,
    write_frames,
    write_video,
)


def test_a_folder_gives_rows_events_a_report_and_annotated_copies(exported, yard):
    shutil.copytree(yard / "test", "clips")
    write_frames("clips/stills", scene(8))
    output = run(
        "transanomaly", "score", exported, "./clips", "--output", "out", "--video", "true", PYTHONPROFILEIMPORTTIME="1"
    )
    assert re.search(r"\| +openvino$", output, re.MULTILINE)
    assert not re.search(r"\| +torch$", output, re.MULTILINE)
    assert "./clips/event.mp4: 56 of 60 frames scored" in output

    rows = read_rows("out/scores.csv")
    assert list(rows[0]) == ["video", "frame", "time_s", "psnr", "score", "is_anomalous"]
    lengths = {"./clips/event.mp4": 60, "./clips/quiet.mp4": 30, "./clips/stills": 8}
    assert [(row["video"], int(row["frame"]), bool(row["score"])) for row in rows] == [
        (video, at, at >= 4) for video, length in lengths.items() for at in range(length)
    ]
    assert [float(row["time_s"]) for row in rows[:60]] == pytest.approx(np.arange(60) / 10)
    for video in lengths:
        assert scores_of(rows, video).tolist() == [result.score for result in Detector.load(exported).score(video)]

    (event,) = read_rows("out/events.csv")
    assert (event["video"], int(event["start_frame"]), float(event["start_s"])) == ("./clips/event.mp4", EVENT[0], 2.5)
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 1

    annotated, original = decode("out/annotated/event.mp4"), decode("clips/event.mp4")
    assert annotated.shape == original.shape
    change = np.abs(annotated.astype(int) - original)[:, 36:60, 60:84].mean(axis=(1, 2, 3))
    assert change[10] < 3 < 15 < change[30]
    with av.open("out/annotated/event.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.average_rate, stream.codec_context.name, stream.codec_context.pix_fmt) == (10, "h264", "yuv420p")


def test_bad_files_get_a_line_each_and_cost_no_other_results(exported, yard):
    Path("text.mp4").write_text("text")
    cut = write_video("cut.mkv", scene(100))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    write_video("slow.mp4", scene(9), rate=2)
    bad = ["text.mp4", "missing.mp4", "cut.mkv", "slow.mp4"]
    output = run("transanomaly", "score", exported, *bad, yard / "test/quiet.mp4", "--output", "out", status=1)
    for line in (
        "text.mp4: cannot be opened",
        "missing.mp4: no such",
        "cut.mkv: is truncated",
        "slow.mp4: has 2 frames",
    ):
        assert output.count(line) == 1
    assert "Traceback" not in output
    rows = read_rows("out/scores.csv")
    assert len(scores_of(rows, "quiet.mp4")) == 26
    assert len(scores_of(rows, "cut.mkv")) > 20


def test_earlier_results_are_replaced_only_on_request(exported, yard):
    command = ("transanomaly", "score", exported, yard / "test/event.mp4", "--output", "out")
    run(*command)
    first = Path("out/scores.csv").read_text()
    assert "--overwrite" in run(*command, "--threshold", "0.99", status=1)
    assert Path("out/scores.csv").read_text() == first
    run(*command, "--threshold", "0.99", "--overwrite", "true")
    assert {row["is_anomalous"] for row in read_rows("out/scores.csv")} == {"", "0"}


def test_a_faster_source_keeps_a_row_and_a_picture_for_every_frame(exported):
    write_video("fast.mp4", scene(45, step=1 / 3), rate=30)
    assert "30 thinned out" in run("transanomaly", "score", exported, "fast.mp4", "--output", "out", "--video", "true")
    assert [bool(row["score"]) for row in read_rows("out/scores.csv")] == [at >= 12 and at % 3 == 0 for at in range(45)]
    assert len(decode("out/annotated/fast.mp4")) == 45


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_leaves_whole_rows_and_a_report(exported, yard, stop):
    with start("transanomaly", "score", exported, *[yard / "test"] * 500, "--output", "out") as process:
        wait_for(lambda: Path("out/scores.csv").exists() and len(read_rows("out/scores.csv")) > 100)
        process.send_signal(stop)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in output
    assert all(None not in row.values() for row in read_rows("out/scores.csv"))
    assert Path("out/report.html").read_text().endswith("</html>")


def test_a_files_name_stays_text(exported, yard):
    shutil.copy(yard / "test/event.mp4", "=1+1<b>.mp4")
    run("transanomaly", "score", exported, "=1+1<b>.mp4", "--output", "out", "--video", "true")
    for table in ("scores", "events"):
        assert read_rows(f"out/{table}.csv")[0]["video"] == "./=1+1<b>.mp4"
    assert "<h2>=1+1&lt;b&gt;.mp4</h2>" in Path("out/report.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_and_the_annotated_copy_open_in_a_browser(exported, yard):
    run("transanomaly", "score", exported, yard / "test", "--output", "out", "--video", "true")
    page = Path("out/report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    script = """document.querySelector(".outline").click();
        const video = document.querySelector("dialog[open] video");
        const width = (query) => document.querySelector(query).width"""
    value = """[document.images[0].naturalWidth, document.querySelector("polyline").points.length, video.videoWidth,
        video.duration, width("dialog img") > width("section img"), document.querySelector(".kind").textContent]"""
    assert in_browser("out/report.html", script, value) == "96,56,96,6,true,motion"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_shows_clean_pictures_and_sorts_them(exported):
    frames = scene(200, 10, event=[*range(20, 35), *range(90, 105), *range(160, 175)])
    write_video("a b#.mp4", frames)
    run("transanomaly", "score", exported, "a b#.mp4", "--output", "out")
    rows = read_rows("out/events.csv")
    worst = max(rows, key=lambda row: float(row["peak_score"]))
    shown = base64.b64decode(re.search(r"jpeg;base64,([^\"]+)", Path("out/report.html").read_text())[1])
    assert np.abs(np.asarray(PIL.Image.open(BytesIO(shown)), float) - frames[int(worst["peak_frame"])]).mean() < 4
    script = """order.value = "latest"; order.onchange(); document.querySelector(".picture").click()"""
    value = """[...document.querySelectorAll(".events figure")].map((each) => +each.dataset.rank)
        + ";" + document.querySelector("dialog video").duration"""
    starts, duration = in_browser("out/report.html", script, value).split(";")
    assert [float(start) for start in starts.split(",")] == [float(row["start_s"]) for row in reversed(rows)]
    assert (len(rows), duration) == (3, "20")


def test_overwriting_erases_nothing_until_there_is_something_to_write_and_then_all(exported, yard):
    run("transanomaly", "score", exported, yard / "test", "--output=out", "--video=true")
    Path("out/notes.txt").write_text("the user's")
    before = contents("out")
    Path("text.mp4").write_text("text")
    for source in ("typo.mp4", "text.mp4", "out/annotated/event.mp4"):
        run("transanomaly", "score", exported, source, "--output=out", "--overwrite=true", status=1)
        assert contents("out") == before
    run("transanomaly", "score", exported, yard / "test/quiet.mp4", "--output=out", "--overwrite=true")
    ours = {"scores.csv", "events.csv", "report.html", ".finished.jsonl"}
    assert {path.name for path in Path("out").iterdir()} == {*ours, "notes.txt"}
    assert not read_rows("out/events.csv")


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
@pytest.mark.parametrize("signals", ["SIGHUP", "SIGKILL", "SIGTERM " * 40], ids=["hangup", "kill", "terminate-often"])
def test_an_event_in_progress_survives_any_signal_and_a_second_process(exported, yard, signals):
    with serving(scene(600, 10, event=range(20, 600))) as address:
        process = start("transanomaly", "score", exported, f"http://{address}", "--output=out", "--video=true")
        wait_for(
            lambda: (
                Path("out/events.csv").exists() and any(int(r["end_frame"]) > 35 for r in read_rows("out/events.csv"))
            )
        )
        second = run("transanomaly", "score", exported, yard / "test", "--output=out", "--overwrite=true", status=1)
        for name in signals.split():
            process.send_signal(getattr(signal, name))
            time.sleep(0.005)
        output = finish(process, -signal.SIGKILL if signals == "SIGKILL" else 130)
    assert "another process is writing" in second
    assert "Traceback" not in output
    (event,), rows = read_rows("out/events.csv"), read_rows("out/scores.csv")
    assert int(event["start_frame"]) >= 20
    assert int(event["end_frame"]) == pytest.approx(len(rows), abs=2)
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 1
    assert len(decode(next(Path("out/annotated").iterdir()))) >= len(rows) - 8


def test_a_name_that_the_console_cannot_show_or_a_closed_pipe_costs_no_file(exported, yard):
    for name in ("1-вход.mp4", "2.mp4"):
        shutil.copy(yard / "test/quiet.mp4", name)
    output = run("transanomaly", "score", exported, ".", "--output=narrow", PYTHONIOENCODING="cp1252")
    assert r"1-\u0432" in output
    with start("transanomaly", "score", exported, "1-вход.mp4", "2.mp4", "--output=piped") as process:
        process.stdout.close()
    assert process.returncode == 0
    for folder in ("narrow", "piped"):
        assert len(scores_of(read_rows(f"{folder}/scores.csv"))) == 2 * 26


def test_any_error_in_one_file_costs_no_other(exported, yard):
    write_frames("clips/a", [np.zeros((2, 20_000, 3), np.uint8)] * 6)  # too wide for H.264
    write_video(
        "clips/b.mkv", scene(9), prepare=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(1, 500))
    )
    shutil.copy(yard / "test/quiet.mp4", "clips/c.mp4")
    output = run("transanomaly", "score", exported, "clips", "--output=out", "--video=true", status=1)
    assert "Traceback" not in output
    assert "clips/a: cannot be scored" in output
    assert len(scores_of(read_rows("out/scores.csv"), "c.mp4")) == 26
    assert len(decode("out/annotated/c.mp4")) == 30


def test_options_reach_the_detector(exported, yard):
    PIL.Image.fromarray(np.uint8([[0, 0], [255, 255]])).save("lower-half.png")
    write_frames("frames", scene(60, 10, event=EVENT))
    options = ("--ignore=lower-half.png", "--frame_rate=10", "--verify_tls=false", "--device=CPU")
    run("transanomaly", "score", exported, "frames", "--output=out", *options)
    assert not read_rows("out/events.csv")
    assert read_rows("out/scores.csv")[-1]["time_s"] == "5.9"
