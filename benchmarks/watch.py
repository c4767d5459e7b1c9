"""Run ``transanomaly watch`` on made-up cameras on loopback, which play Ped2 with its van every two minutes.

python benchmarks/watch.py soak datasets/ucsd model.xml        # needs mediamtx and mosquitto
python benchmarks/watch.py capacity datasets/ucsd model.xml --cameras 40
"""

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from datetime import datetime
from fractions import Fraction
from io import BytesIO
from itertools import chain, count, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import psutil
import yaml
from jsonargparse import auto_cli
from runs import table

from anomalib_transanomaly import Detector
from anomalib_transanomaly.video import open_video

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from servers import broker, free_port, rtsp_server, subscribed, webhook

RATE, PERIOD_S, VAN_S = 10, 120, (108, 120)
DOWN_S = 40


def film(ucsd: Path) -> list[bytes]:
    """Write one period to ``loop.ts``, and return each frame's share of the file."""
    normal = chain.from_iterable(open_video(clip).frames() for clip in sorted(ucsd.glob("UCSDped2/Train/Train???")))
    van = open_video(ucsd / "UCSDped2/Test/Test004").frames(40, 40 + RATE * (VAN_S[1] - VAN_S[0]))
    file, ends = BytesIO(), [0]
    with av.open(file, "w", "mpegts", {"flush_packets": "1"}) as container:
        stream = container.add_stream(
            "libx264", RATE, {"crf": "18", "g": "20", "tune": "zerolatency"}, width=360, height=240
        )
        for frame in chain(islice(normal, RATE * VAN_S[0]), van):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, format="rgb24")))
            ends.append(file.tell())
    Path("loop.ts").write_bytes(content := file.getvalue())
    return [content[start:stop] for start, stop in pairwise(ends)]


def publish(url: str, zero_s: float) -> None:
    """Be a camera whose loop began at ``zero_s``, whatever becomes of the server."""
    with av.open("loop.ts") as source:
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        while True:
            with suppress(av.FFmpegError, OSError), av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as sent:
                stream, first = (
                    sent.add_stream_from_template(source.streams.video[0]),
                    int(time.time() - zero_s + 2) // 2 * 2 * RATE,
                )
                for at in count(first):
                    time.sleep(max(0, zero_s + at / RATE - time.time()))
                    data, is_key = packets[at % len(packets)]
                    packet = av.Packet(data)
                    packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, RATE), is_key
                    packet.pts = packet.dts = at - first
                    sent.mux(packet)
            time.sleep(0.5)


@contextmanager
def service(config: dict[str, Any]) -> Iterator[psutil.Popen]:
    """Run the service, and end it with SIGKILL."""
    Path("site.yaml").write_text(yaml.safe_dump({"output": "out", **config}))
    command = [Path(sys.executable).with_name("transanomaly"), "watch", "site.yaml"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def soak(ucsd: Path, model: Path, minutes: float = 30, cameras: int = 8) -> None:
    """Kill and restart the RTSP server, the broker and the service in turn, and count what is lost."""
    ucsd, model, ports = ucsd.resolve(), model.resolve(), (free_port(), free_port())
    posted: list[dict[str, Any]] = []
    with TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        film(ucsd)
        urls = {f"camera-{at}": f"rtsp://user:key@127.0.0.1:{ports[0]}/{at}" for at in range(cameras)}
        config = {
            "cameras": {name: {"source": url, "model": str(model)} for name, url in urls.items()},
            "webhook": f"http://{stack.enter_context(webhook(posted))}",
            "mqtt": {"host": "127.0.0.1", "port": ports[1]},
        }
        starters = {
            "rtsp": lambda: rtsp_server(Path(folder), "user", "key", ports[0]),
            "broker": lambda: broker(Path(folder), ports[1]),
            "service": lambda: service(config),
        }
        running = {name: stack.enter_context(ExitStack()) for name in starters}
        *_, process = (running[name].enter_context(start()) for name, start in starters.items())
        heard, began_s = stack.enter_context(subscribed(ports[1])), time.time()
        zeros = {name: began_s - at * VAN_S[0] / cameras for at, name in enumerate(urls)}
        for name, url in urls.items():
            threading.Thread(target=publish, args=(url, zeros[name]), daemon=True).start()

        rows, blind, step_s = [], [(0.0, began_s)], 6 * minutes
        for step, victim in enumerate(
            [None, "service", None, "rtsp", None, "broker", None, "rtsp", None, None], start=1
        ):
            if victim:
                running[victim].close()
                time.sleep(down_s := min(DOWN_S, step_s / 4))
                started = running[victim].enter_context(starters[victim]())
                process = started if victim == "service" else process
                blind += [(time.time() - down_s - 2, time.time())] * (victim != "broker")
            time.sleep(max(0, began_s + step * step_s - time.time()))
            usage = round(process.memory_info().rss / 1e6), process.num_threads(), process.num_fds()
            rows.append((f"{step * step_s / 60:.0f}", victim or "", *usage))
        blind.append((ended_s := time.time(), np.inf))
        process.terminate()
        print(f"Exit status: {process.wait()}\n")
        time.sleep(1)
        print(table(("Minute", "Killed before", "MB", "Threads", "Open files"), rows))
        vans = [
            (name, first_s)
            for name, zero_s in zeros.items()
            for first_s in np.arange(zero_s + VAN_S[0], ended_s, PERIOD_S)
            if not any(since_s - 12 < first_s < until_s + 5 for since_s, until_s in blind)
        ]
        _count_losses(vans, posted, [json.loads(text) for topic, text in heard if topic.endswith("/event")])


def _count_losses(vans: list[tuple[str, float]], posted: list[Any], published: list[Any]) -> None:
    written = [
        json.loads(line) for path in sorted(Path("out").glob("events*")) for line in path.read_text().splitlines()
    ]
    starts = [each for each in written if each["phase"] == "start"]
    seen = [
        (each["camera"], datetime.fromisoformat(each["time"]).timestamp())
        for each in starts
        if each["kind"] != "camera"
    ]
    found = sum(any(name == camera and -3 < at_s - first_s < 12 for camera, at_s in seen) for name, first_s in vans)
    clips = [Path("out", each["clip"]) for each in written if each["phase"] == "end" and each["clip"]]
    print(f"Vans in view of a running service: {len(vans)}; with an event: {found}")
    print(f"Events: {len(starts)}, of which {len(seen)} motion or still; ended: {len(written) - len(starts)}")
    whole = sum(path.exists() and any(open_video(path).frames()) for path in clips)
    print(f"Clips named: {len(clips)}; that decode: {whole}")
    for name, got in {"webhook": posted, "MQTT": published}.items():
        once = list({(each["id"], each["phase"]): each for each in got}.values())
        print(
            f"{name}: {len(once)} of {len(written)} messages, {len(got) - len(once)} twice; in order: {once == written}"
        )


def _serve(server: socket.socket, chunks: list[bytes]) -> None:
    """Send the loop once to each client, from one thread, so that the cameras cost next to nothing."""
    clients: dict[socket.socket, Iterator[bytes]] = {}
    server.setblocking(False)
    for due_s in count(time.monotonic(), 1 / RATE / 5):  # a fifth of the cameras at a time
        time.sleep(max(0, due_s - time.monotonic()))
        with suppress(OSError):
            paced = chain.from_iterable((chunk, b"", b"", b"", b"") for chunk in chunks)
            clients[server.accept()[0]] = chain([b"HTTP/1.0 200 OK\r\n\r\n"], paced)
        for client, data in clients.items():
            with suppress(OSError):
                client.sendall(next(data, b""))


def capacity(ucsd: Path, model: Path, cameras: int = 40) -> None:
    """Print the frames a second of a file, and of this many busy cameras with what each adds to the memory."""
    ucsd, model = ucsd.resolve(), model.resolve()
    with TemporaryDirectory() as folder, chdir(folder), socket.create_server(("127.0.0.1", 0), backlog=256) as server:
        threading.Thread(target=_serve, args=(server, film(ucsd)), daemon=True).start()
        detector = Detector.load(model)
        next(detector.score("loop.ts"))
        started_s = time.perf_counter()
        file_rate = sum(1 for _ in detector.score("loop.ts")) / (time.perf_counter() - started_s)
        camera, memory = {"source": f"http://127.0.0.1:{server.getsockname()[1]}", "model": str(model)}, []
        for number, seconds in ((1, 10), (cameras, 55)):
            with service({"cameras": {str(at): camera for at in range(number)}}) as process:
                time.sleep(seconds)
                memory.append(process.memory_info().rss / 1e6)
        states = json.loads(Path("out/status.json").read_text())["cameras"].values()
    rates, skipped = np.transpose([(each["rate"], each["skipped_share"]) for each in states])
    scored = (rates * (1 - skipped)).sum()
    print(f"A file: {file_rate:.0f} frames a second. {cameras} cameras: {scored:.0f}, {scored / file_rate:.0%} of that")
    print(f"Skipped: {skipped.min():.1%} to {skipped.max():.1%}")
    print(f"Each added camera: {np.diff(memory)[0] / (cameras - 1):.0f} MB")


if __name__ == "__main__":
    auto_cli([soak, capacity])
