"""Cameras and servers on loopback."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import yaml
from paho.mqtt.client import CallbackAPIVersion, Client

from support import HEIGHT, WIDTH, wait_for


@contextmanager
def _http(respond, tls=None, port=0):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError, av.FFmpegError):  # the client has gone
                respond(self)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _send(container, frames, stamps, stated_rate, speed=1):
    """Encode frames as H.264 whose header states a rate, and send each when its stamp is due."""
    options = {"tune": "zerolatency", "crf": "10", "g": "5" if container.format.name == "rtsp" else "250"}
    options["x264-params"] = "scenecut=0"  # or key frames would come at any time
    stream = container.add_stream("libx264", stated_rate, options, width=WIDTH, height=HEIGHT)
    started = time.monotonic()
    for at, (pixels, stamp) in enumerate(zip(frames, stamps, strict=True)):
        time.sleep(max(0, started + stamp / speed - time.monotonic()))
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = at
        for packet in stream.encode(frame):
            packet.time_base = Fraction(1, 90_000)
            packet.pts = packet.dts = round(stamp * 90_000)
            packet.duration = 0
            container.mux(packet)


@contextmanager
def serving(*connections, speed=1, format="mpegts", options=None):
    """Serve each list of frames, or (frames, rate), in time to one connection. Later connections are refused."""
    pending = [each if isinstance(each, tuple) else (each, 10) for each in connections]

    def respond(handler):
        if not pending:
            handler.send_error(404)
            return
        frames, rate = pending.pop(0)
        handler.send_response(200)
        handler.end_headers()
        with av.open(handler.wfile, "w", format, {"flush_packets": "1", **(options or {})}) as container:
            _send(container, frames, [at / rate for at in range(len(frames))], rate, speed)

    with _http(respond) as address:
        yield f"{address}/live"


def mjpeg(frames, rate):
    """Serve JPEGs, which have neither stamps nor a rate."""

    def respond(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        handler.end_headers()
        started = time.monotonic()
        for at, pixels in enumerate(frames):
            time.sleep(max(0, started + at / rate - time.monotonic()))
            jpeg = cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()
            handler.wfile.write(
                b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            )

    return _http(respond)


def without_size(path):
    """Serve a file as a recorder's export does, with no Content-Length."""

    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(path.read_bytes())

    return _http(respond)


def files(tls=None, playlist=None):
    """Serve the working folder, and for any .m3u8 the text that ``playlist`` returns at that moment."""

    def respond(handler):
        if not handler.path.endswith(".m3u8"):
            SimpleHTTPRequestHandler.do_GET(handler)
            return
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(text := playlist())))
        handler.end_headers()
        handler.wfile.write(text.encode())

    return _http(respond, tls)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def webhook(received, port=0, status=200):
    """Append each posted message to a list."""

    def respond(handler):
        received.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
        handler.send_response(status)
        handler.end_headers()

    return _http(respond, port=port)


@contextmanager
def broker(folder, port):
    """Run mosquitto."""
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with subprocess.Popen(["mosquitto", "-c", folder / "mosquitto.conf"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _listens(port), 20)
            yield
        finally:
            server.kill()


@contextmanager
def subscribed(port):
    """Yield a list that grows by the topic and the text of everything that a broker gets."""
    heard, is_ready, client = [], threading.Event(), Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: heard.append((message.topic, message.payload.decode()))
    client.on_connect = lambda *_: client.subscribe("#", 1)
    client.on_subscribe = lambda *_: is_ready.set()
    client.reconnect_delay_set(0.02, 0.02)  # so that it is back before any publisher is
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        wait_for(is_ready.is_set, 20)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def rtsp_server(folder, user, password, port=None):
    """Run mediamtx, with RTSP over TCP alone."""
    port = port or free_port()
    config = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": user, "pass": password, "permissions": [{"action": "publish"}, {"action": "read"}]}
        ],
        "paths": {"all_others": None},
    }
    (folder / "mediamtx.yml").write_text(yaml.safe_dump(config))
    with (folder / "log").open("w") as log, subprocess.Popen(["mediamtx"], cwd=folder, stdout=log) as server:
        try:
            wait_for(lambda: _listens(port) or server.poll() is not None)
            assert server.poll() is None, (folder / "log").read_text()
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def publish(url, frames, stamps, stated_rate):
    """Be a camera that sends to an RTSP server."""
    is_sending = threading.Event()

    def announced():
        for at, frame in enumerate(frames):
            if at:
                is_sending.set()
            yield frame

    def send():
        with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            _send(container, announced(), stamps, stated_rate)
            time.sleep(0.5)  # on a hang-up the server drops what it has not yet passed on, even half a frame

    camera = threading.Thread(target=send, daemon=True)
    camera.start()
    wait_for(is_sending.is_set, 20)
    yield
    camera.join()
