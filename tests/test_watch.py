"""``transanomaly watch`` and ``record``, against cameras and receivers on loopback."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from anomalib_transanomaly import Detector
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.journal import Journal, Position
from anomalib_transanomaly.outputs.names import safe_name
from anomalib_transanomaly.service.config import read_config
from anomalib_transanomaly.video import open_video
from servers import broker, free_port, mjpeg, publish, rtsp_server, serving, subscribed, webhook
from support import BIN, contents, decode, in_browser, run, scene, wait_for, write_video


def configure(model, cameras, **others):
    sources = {name: {"source": source, "model": str(model)} for name, source in cameras.items()}
    Path("site.yaml").write_text(yaml.safe_dump({"output": "out", "cameras": sources, **others}))


@contextmanager
def watching(stop=signal.SIGTERM, **environment):
    with Path("stdout").open("a") as stdout, Path("stderr").open("a") as stderr:
        command = [BIN / "transanomaly", "watch", "site.yaml"]
        with subprocess.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | environment) as process:
            try:
                yield process
                process.send_signal(stop)
                assert process.wait(60) == (0 if stop == signal.SIGTERM else -stop)
            finally:
                process.kill()
    assert "Traceback" not in Path("stderr").read_text()


def whole_lines(path):
    return path.read_text().split("\n")[:-1]


def messages(**wanted):
    lines = (line for path in sorted(Path("out").glob("events*.jsonl")) for line in whole_lines(path))
    return [message for message in map(json.loads, lines) if wanted.items() <= message.items()]


def status():
    return json.loads(Path("out/status.json").read_text()) if Path("out/status.json").exists() else {"cameras": {}}


def state(camera):
    return status()["cameras"].get(camera, {}).get("state")


def nowhere():
    return f"http://127.0.0.1:{free_port()}/live"


def test_an_alarm_leaves_with_its_evidence_and_its_clip_dismisses_it(exported):
    name, posted, frames = "../<b>yard #1", [], scene(220, 10, event=range(80, 100))
    with serving(frames) as address, webhook(posted) as hook:
        cameras = {name: f"http://admin:${{KEY}}@{address}", "down": nowhere()}
        configure(exported, cameras, webhook=f"http://{hook}/${{KEY}}")
        with watching(KEY="s3cr3t@/x", PYTHONPROFILEIMPORTTIME="1"):
            wait_for(lambda: messages(camera=name, kind="motion"))
            known = time.time()
            (start,) = messages(camera=name)
            assert "another process is writing there" in run("transanomaly", "watch", "site.yaml", status=1, KEY="k")
            wait_for(Path("out", start["clip"]).exists)
            assert (state(name), state("down")) == ("online", "offline")
            assert status()["cameras"][name]["rate"] > 5
    assert posted == messages() == [json.loads(line) for line in Path("stdout").read_text().splitlines()]
    assert " torch\n" not in Path("stderr").read_text()
    assert not any(b"s3cr3t" in content for content in contents(".").values())
    assert [(each["reason"], each["phase"]) for each in messages(camera="down")] == [
        ("offline", "start"),
        ("offline", "end"),
    ]

    began, ended = (datetime.fromisoformat(each["time"]).timestamp() for each in messages(id=start["id"]))
    assert 0 < known - began < 4
    assert ended - began == pytest.approx(2.3, abs=1)
    assert Path("out").resolve() == Path("out", start["snapshot"]).resolve().parents[1]
    snapshot = np.asarray(PIL.Image.open(Path("out", start["snapshot"])), float)
    assert min(np.abs(snapshot - frame).mean() for frame in frames[80:95]) < 3
    clip = Path("out", start["clip"])
    is_noisy = decode(clip)[:, 36:60, 60:84].std(axis=(1, 2, 3)) > 30
    assert (is_noisy.argmax(), is_noisy.sum(), is_noisy[::-1].argmax()) == pytest.approx((50, 20, 53), abs=10)

    assert "<h2>../&lt;b&gt;yard #1</h2>" in Path("out/report.html").read_text()
    if shutil.which("chromium"):
        script = """document.querySelector(".events .outline").click();
            const video = document.querySelector("dialog[open] video");
            document.body.append(Object.assign(video, {autoplay: false}));"""
        assert in_browser("out/report.html", script, "[document.images[0].naturalWidth, video.videoWidth]") == "96,96"

    assert list(Detector.load(exported).events(clip))
    run("transanomaly", "calibrate", exported, clip, "--output=new")
    assert not list(Detector.load("new/model.xml").events(clip))


def test_a_kill_loses_nothing_and_a_receiver_gets_what_it_missed_in_order(exported):
    port, posted = free_port(), []
    with serving(scene(400, 10, event=range(30, 400))) as address:
        configure(exported, {"yard": f"http://{address}"}, webhook=f"http://127.0.0.1:{port}")
        with watching(signal.SIGKILL):
            wait_for(lambda: messages(kind="motion"))
        with next(Path("out").glob("events*")).open("a") as journal:
            journal.write('{"id": "torn\0\0')
        with watching():
            wait_for(lambda: messages(reason="offline"))
            with webhook([], port, status=503):
                wait_for(lambda: "503" in str(status()["receivers"]))
            with webhook(posted, port):
                wait_for(lambda: posted == messages())
    phases = [(each["kind"], each["phase"]) for each in messages()]
    assert phases == [("motion", "start"), ("motion", "end"), ("camera", "start"), ("camera", "end")]
    assert messages()[1]["interrupted"]
    with webhook(later := [], port), watching():
        wait_for(lambda: len(later) >= 2)
    assert later[0] == messages()[3]


def test_a_camera_that_stalls_goes_and_comes_back(exported):
    frames = scene(60)
    with serving(frames[:30], *[frames[:0]] * 14, scene(600)) as address:
        configure(exported, {"yard": f"http://{address}"})
        with watching():
            wait_for(lambda: messages(reason="offline", phase="end"))
            wait_for(lambda: state("yard") == "online")
    start, end = messages()
    assert len(decode(Path("out", start["clip"]))) >= 25
    assert start["time"] < end["time"]


def test_sighup_changes_only_what_changed_and_survives_a_bad_config(exported):
    shutil.copytree(exported.parent, "model")
    with serving(scene(900)) as first, mjpeg(scene(900, event=range(40, 60)), 10) as second:  # the first serves once
        configure("model/model.xml", {"first": f"http://{first}"})
        with watching() as process:
            wait_for(lambda: state("first") == "online")
            Path("site.yaml").write_text("output: out\ncameras: {}\n")
            process.send_signal(signal.SIGHUP)
            wait_for(lambda: "cameras must give" in str(status()["problem"]))
            configure("model/model.xml", {"first": f"http://{first}", "second": f"http://{second}"})
            process.send_signal(signal.SIGHUP)
            wait_for(lambda: messages(camera="second", phase="end"))
            assert not messages(camera="first")
            assert (state("first"), status()["problem"]) == ("online", None)

            run("transanomaly", "calibrate", exported, write_video("more.mp4", scene(30)), "--output=new")
            shutil.copytree("new", "model", dirs_exist_ok=True)
            process.send_signal(signal.SIGHUP)
            wait_for(lambda: messages(camera="first", reason="offline"))
    with av.open(f"out/{messages(camera='second')[0]['clip']}") as clip:
        assert clip.streams.video[0].codec_context.name == "h264"


@pytest.mark.skipif(not shutil.which("mosquitto"), reason="needs mosquitto")
def test_mqtt_announces_catches_up_and_has_a_last_will(exported, tmp_path):
    port, name = free_port(), "gate/+#"
    configure(exported, {name: nowhere()}, mqtt={"host": "127.0.0.1", "port": port, "topic": "site"})
    with watching():
        wait_for(messages)
    with broker(tmp_path, port), subscribed(port) as heard:
        with watching(signal.SIGKILL):
            wait_for(lambda: sum(topic.endswith("/event") for topic, _ in heard) == 3 and heard[-1][1] == "ON")
        wait_for(lambda: heard[-1] == ("site/availability", "offline"))
    (sensor,) = map(json.loads, {text for topic, text in heard if topic.startswith("homeassistant/binary_sensor/")})
    assert sensor["device"]["name"] == name
    assert (sensor["availability_topic"], "online") in heard
    states = (text for topic, text in heard if topic == sensor["state_topic"])
    assert [text for text, _ in groupby(states)] == ["OFF", "ON", "OFF", "ON"]
    assert [json.loads(text) for topic, text in heard if topic == sensor["json_attributes_topic"]] == messages()


def test_keep_days_deletes_only_what_the_service_wrote(exported):
    stem = "out/gone/20200101T000000Z-still-0123456789abcdef"
    ours = [f"{stem}.jpg", f"{stem}.mp4", "out/events-2020-01-01.jsonl"]
    others = ["out/gone/holiday.jpg", "out/events-mine.jsonl", "out/notes.txt", "out/events-2020-01-02.jsonl"]
    for path in map(Path, ours + others):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (0, time.time() - 3 * 86_400))
    Path(others[-1]).touch()
    configure(exported, {"yard": nowhere()}, keep_days=2)
    with watching():
        wait_for(lambda: state("yard"))
    assert [path for path in ours + others if Path(path).exists()] == others


def test_on_a_full_disk_lines_stay_whole_and_still_reach_receivers(tmp_path):
    journal, sent = Journal(tmp_path), [{"id": str(at), "camera": "yard", "phase": "start"} for at in range(6)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (120, limits[1]))
    try:
        for message in sent:
            journal.append(message)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (path,) = tmp_path.glob("events*")
    assert list(map(json.loads, path.read_text().splitlines())) == sent[:2]
    position = Position("", 0)
    for message in sent:
        line, position = journal.after(position, 0)
        assert json.loads(line) == message
    journal.flush()
    assert list(Journal(tmp_path).messages()) == sent


SITE = "output: out\ncameras:\n  yard:\n    source: rtsp://u:hunter2@127.0.0.1/s\n    model: m.xml\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must hold the keys output and cameras"),
        (SITE.replace("output", "ouput"), "ouput is not a known key; did you mean output"),
        (SITE.replace("    model: m.xml\n", ""), "cameras.yard.model is missing"),
        (SITE.replace("rtsp://", "rtsp:/"), "cameras.yard.source is neither"),
        (SITE.replace("hunter2", "${UNSET_KEY}"), "cameras.yard.source uses the variable UNSET_KEY"),
        (SITE.replace("source: ", "source: ["), "line 5 is not valid YAML"),
        (SITE + "  yard: {}\n", "yard is given twice"),
        (SITE + "    threshold: hunter2\n", "cameras.yard.threshold must be a number"),
        (SITE + "    threshold: 2\n", "cameras.yard.threshold is 2"),
        (SITE + "    skip_quiet: maybe\n", "cameras.yard.skip_quiet must be true or false"),
        (SITE + "keep_days: 0\n", "keep_days must be above 0"),
        (SITE + "webhook: hunter2\n", "webhook must be a URL"),
        (SITE + "mqtt: {port: 1}\n", "mqtt.host is missing"),
        (SITE + "mqtt: {host: 127.0.0.1, topic: a/+}\n", "mqtt.topic cannot hold"),
    ],
)
def test_a_bad_config_names_its_key_and_no_secret(text, cause):
    Path("site.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause) as refusal:
        read_config(Path("site.yaml"))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_model_stops_the_service_before_it_writes():
    Path("site.yaml").write_text(SITE)
    assert "cameras.yard.model: " in run("transanomaly", "watch", "site.yaml", status=1)
    assert not Path("out").exists()


def test_a_config_reads_as_it_was_typed(monkeypatch):
    monkeypatch.setenv("KEY", "a@b/c")
    text = SITE.replace("yard", "no").replace("hunter2", "${KEY}").replace("model", "Model")
    Path("site").mkdir()
    more = "    ignore: road.png\nwebhook:\nmqtt: {host: 127.0.0.1, user: u, password: 0123}\n"
    Path("site/site.yaml").write_text(text + more, encoding="utf-8-sig", newline="\r\n")
    config = read_config(Path("site/site.yaml"))
    camera = config.cameras["no"]
    assert (camera.source, config.mqtt.password, config.webhook) == ("rtsp://u:a%40b%2Fc@127.0.0.1/s", "0123", None)
    assert (camera.model, camera.options.ignore) == (Path("site/m.xml").absolute(), Path("site/road.png").absolute())
    assert camera.options.skip_quiet


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_two_names_make_two_plain_folders(one, other):
    assert safe_name(one).replace("-", "").replace("_", "").isalnum() or set(one) <= set("-_")
    assert (safe_name(one) == safe_name(other)) == (one == other)


def test_record_keeps_every_frame_as_it_was_sent_across_a_drop():
    with serving(scene(30), scene(60, 1), speed=3) as address:
        output = run("transanomaly", "record", f"http://{address}", "--minutes=0.1", "--output=out")
    first, second = map(decode, sorted(Path("out").iterdir(), key=os.path.getmtime))
    assert "Recorded 0.1 minutes" in output
    assert len(first) + len(second) == pytest.approx(62, abs=2)
    with serving(scene(30), speed=30) as address, av.open(f"http://{address}") as sent:
        for recorded, frame in zip(first[:25], sent.decode(video=0), strict=False):
            assert np.array_equal(recorded, frame.to_ndarray(format="rgb24"))


def test_record_times_jpegs_by_their_arrival():
    with mjpeg(scene(60), 10) as address:
        run("transanomaly", "record", f"http://{address}", "--minutes=0.06", "--output=out")
    assert open_video(next(Path("out").iterdir())).rate == pytest.approx(10, rel=0.15)


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx")
def test_record_cuts_rtsp_into_files_that_play_alone(tmp_path):
    with rtsp_server(tmp_path, "admin", "hunter2") as address:
        url = f"rtsp://admin:hunter2@{address}/yard"
        with publish(url, scene(120), np.arange(120) / 10, 10):
            output = run("transanomaly", "record", url, "--minutes=0.08", "--segment_minutes=0.03", "--output=out")
    lengths = [len(decode(path)) for path in sorted(Path("out").iterdir(), key=os.path.getmtime)]
    assert lengths == pytest.approx([20, 20, 9], abs=1)
    assert "hunter2" not in output
