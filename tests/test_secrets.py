"""No output shows a part of a URL that could be a secret."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anomalib_transanomaly import Detector, TransAnomaly, VideoFile, VideoFolder
from anomalib_transanomaly.errors import UsageError, VideoError
from anomalib_transanomaly.video import shown_name
from servers import files
from support import MODEL, contents, engine, fit, read_rows, run, scene, write_video

URL = "rtsp://admin:s3cret@127.0.0.1:9/live?pw=s3cret"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:s3cret@cam:554/live", "rtsp://cam:554/***"),
        ("rtsp://admin:s3@cret@[::1]:554/", "rtsp://[::1]:554"),
        ("rtsp://admin:s3@cr/et@cam/live", "rtsp://***"),
        ("http://cam/video?user=me&Password=s3@cret", "http://***"),
        ("http://cam?u=admin&p=s3cret", "http://cam/***"),
        ("rtsp:/admin:s3cret@cam/live", "(a URL)"),
        ("admin:s3cret@cam/live", "(a URL)"),
        ("clips/me@home.mp4", "clips/me@home.mp4"),
        (r"C:\clips\12:30.mp4", r"C:\clips\12:30.mp4"),
    ],
)
def test_only_the_scheme_and_a_certain_host_are_shown(url, shown):
    assert shown_name(url) == shown


@given(
    st.sampled_from(["http://admin:{}@cam/a", "http://{}@cam", "rtsp://cam/{}", "http://cam/a?x={}", "rtmp://cam#{}"]),
    st.text("XYZ@/:?#&=; %.", min_size=1, max_size=12),
)
def test_no_letter_of_a_secret_is_shown_wherever_it_stands(template, secret):
    assert not set("XYZ") & set(shown_name(template.format(secret)))


def assert_hidden(output):
    for path, content in {Path("output"): output.encode(), **contents(".")}.items():
        assert b"s3cret" not in content
        assert "s3cret" not in str(path)


def test_sources_that_differ_only_in_secrets_stay_apart(exported):
    write_video("clip.mp4", scene(9), options={"movflags": "faststart"})
    with files() as address:
        urls = [f"http://{address}/clip.mp4?{query}" for query in ("u=admin&p=s3cret", "pwd=a&s3cret")]
        output = run("transanomaly", "score", exported, *urls, "--output=out", "--video=true")
    names = [f"http://{address}/*** ({number})" for number in (1, 2)]
    assert [row["video"] for row in read_rows("out/scores.csv")] == [name for name in names for _ in range(9)]
    assert len(list(Path("out/annotated").iterdir())) == 2
    assert_hidden(output)


def test_a_url_in_the_wrong_place_of_the_score_command_is_not_shown(exported):
    for status, arguments in [
        (1, (URL, exported, "--output=out")),
        (1, (exported, "clip.mp4", "--output", URL)),
        (1, (exported, URL.replace("//", "/"), "--output=out")),
        (2, (exported, "clip.mp4", "--output=out", "--camera", "rtsp://admin:my s3cret@cam")),
        (2, (exported, "clip.mp4", "--output=out", f"--threshold={URL}")),
        (2, (exported, URL)),
    ]:
        assert_hidden(output := run("transanomaly", "score", *arguments, status=status))
    assert "output" in output.splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "--data=VideoFolder", "--data.normal_dir"),
        ("predict", "--data=VideoFile", "--data.path"),
        ("predict", "--data"),
    ],
)
def test_a_url_given_to_anomalib_is_neither_printed_nor_saved(arguments):
    output = run("anomalib", arguments[0], *MODEL, *arguments[1:], URL, status=1)
    assert "transanomaly score" in output.splitlines()[-1]
    assert_hidden(output)


def test_nor_is_one_given_in_python(checkpoint, yard):
    for attempt in (
        lambda: fit(VideoFolder(URL)),
        lambda: fit(VideoFolder(yard / "normal", Path(URL))),
        lambda: fit(VideoFolder(yard / "normal", yard / "test", URL)),
        lambda: engine().predict(TransAnomaly(), dataset=VideoFile(URL), ckpt_path=checkpoint),
        lambda: engine().predict(TransAnomaly(), data_path=URL, ckpt_path=checkpoint),
        lambda: Detector.load(checkpoint).score(URL),
    ):
        with pytest.raises((UsageError, VideoError)) as caught:
            attempt()
        assert_hidden(str(caught.value))
