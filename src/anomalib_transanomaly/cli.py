"""The ``transanomaly`` command. Each subcommand imports only what it needs, so that it starts quickly."""

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from .errors import UsageError, VideoError
from .outputs.console import ConsoleHandler, say
from .runtime import Detector, Options
from .video import find_videos, is_url, open_video, shown_name

_INTERRUPTED = 130
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MODEL = "A checkpoint (.ckpt) or an OpenVINO export (model.xml)."
_NO_EFFECT_ON_RESULTS = {"device", "reconnect_s", "verify_tls"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    run, given = _parse(sys.argv[1:] if arguments is None else arguments)
    logging.basicConfig(format="%(message)s", handlers=[ConsoleHandler()])
    try:
        _handle_stop_signals(_stop)
        if is_url(output := given.get("output", "")):
            raise UsageError(f"--output is {shown_name(output)}, and must be a folder")
        return run(**given)
    except (UsageError, VideoError) as error:
        say(str(error), sys.stderr)
    except OSError as error:  # a full disk names no file
        say(f"{error.filename or output}: {error.strerror}", sys.stderr)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 1


def _score(
    model: str,
    sources: list[str],
    output: str,
    video: bool,
    overwrite: bool,
    resume: bool,
    ray: str | None,
    **options: Any,
) -> int:
    from .archive.jobs import plan
    from .archive.run import score_all
    from .archive.worker import Setup
    from .outputs.pages import REPORT
    from .outputs.recorder import Recorder
    from .storage.saving import fingerprint

    started, detector, folder = time.monotonic(), Detector.load(model, **options), Path(output)
    jobs = plan(detector, sources, folder, annotated=video)
    setup = Setup(Path.cwd(), model, fingerprint(model), detector.options, folder)
    settings = {name: value for name, value in asdict(detector.options).items() if name not in _NO_EFFECT_ON_RESULTS}
    settings |= {
        "model": setup.fingerprint,
        "video": video,
        "ignore": options["ignore"] and fingerprint(options["ignore"]),
    }
    with Recorder(folder, model, settings, overwrite=overwrite, resume=resume) as recorder:
        try:
            score_all(detector, jobs, recorder, setup, ray)
            status = int(any(summary.problem for summary in recorder.videos))
        except KeyboardInterrupt:
            status = _INTERRUPTED
        _handle_stop_signals(signal.SIG_IGN)  # only the files remain to be completed
    scored, events = (sum(getattr(summary, name) for summary in recorder.videos) for name in ("scored", "events"))
    ending = f"Open {folder / REPORT}" if recorder.sinks else f"The earlier results in {output} are untouched."
    say(f"Frames scored: {scored}. Events: {events}. Time: {time.monotonic() - started:.1f} s. {ending}")
    return status


def _calibrate(model: str, videos: list[str], output: str, frame_rate: float | None) -> int:
    from .runtime.recalibration import recalibrate

    opened = [open_video(found, frame_rate) for location in videos for found in find_videos(location)]
    say(f"The new model is {recalibrate(Path(model), opened, Path(output))}")
    return 0


def _record(url: str, output: str, **options: Any) -> int:
    from .video.recording import Recording

    recording, status = Recording(url, Path(output), **options), _INTERRUPTED
    with suppress(KeyboardInterrupt):
        recording.run()
        status = 0
    say(f"Recorded {recording.seconds / 60:.1f} minutes into {output}. Files: {len(recording.files)}.")
    return status


def _watch(config: str) -> NoReturn:
    from .service.service import watch

    watch(Path(config))
    os._exit(0)  # an orderly exit would crash under the threads that still wait for a camera or a receiver


class _Parser(ArgumentParser):
    has_url = False

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:  # noqa: ARG002
        if self.has_url and not re.fullmatch(r"Option '[\w.]+' is required[\w .]+", message):
            # The message may quote any part of the URL, in any spelling, so only flags' names are kept of it.
            flags = sorted(set(re.findall(r'(?:(?<!\S)--|key ")(\w+)', message))) or ["an argument"]
            message = f"check {', '.join(flags)}. No value is shown, since a URL can hold a secret"
        super().error(message)


def _parse(arguments: Sequence[str]) -> tuple[Callable[..., int], dict[str, Any]]:
    score = _Parser(description="Score videos, frame folders, cameras and streams with a trained model.")
    score.add_argument("model", help=_MODEL)
    score.add_argument("sources", nargs="+", help="Files, folders, camera numbers or stream URLs.")
    score.add_argument("--output", required=True, help="The folder for scores.csv, events.csv and report.html.")
    score.add_argument("--video", type=bool, default=False, help="Also write annotated copies of the videos.")
    score.add_argument("--overwrite", type=bool, default=False, help="Replace earlier results in that folder.")
    score.add_argument("--resume", type=bool, default=False, help="Keep the files that an earlier run finished.")
    score.add_argument("--ray", metavar="ADDRESS", help="Spread the files over this Ray cluster.")
    score.add_class_arguments(Options)

    calibrate = _Parser(description="Write a copy of a model for which some more videos are normal too.")
    calibrate.add_argument("model", help=_MODEL)
    calibrate.add_argument("videos", nargs="+", help="Files or folders, such as the clip of a false alarm.")
    calibrate.add_argument("--output", required=True, help="A new folder for the new model.")
    calibrate.add_argument("--frame_rate", type=float, help="Of frame folders, if it is not the model's.")

    record = _Parser(description="Save a stream's video to train on, without re-encoding it.")
    record.add_argument("url", help="The stream.")
    record.add_argument("--output", required=True, help="The folder for the files.")
    record.add_argument("--minutes", type=float, default=60.0, help="How much video to save.")
    record.add_argument("--segment_minutes", type=float, default=10.0, help="The length of each file.")
    record.add_argument("--verify_tls", type=bool | str, default=True, help="true, false or a certificate file.")

    watch = _Parser(description="Watch many cameras, unattended, and send their alarms.")
    watch.add_argument("config", help="The site's YAML file.")

    commands: dict[str, tuple[_Parser, Callable[..., int]]] = {
        "score": (score, _score),
        "calibrate": (calibrate, _calibrate),
        "record": (record, _record),
        "watch": (watch, _watch),
    }
    _Parser.has_url = any(map(is_url, arguments))
    subcommands = (parser := _Parser(prog="transanomaly")).add_subcommands()
    for name, (subparser, _) in commands.items():
        subcommands.add_subcommand(name, subparser, help=subparser.description)
    parsed = parser.parse_args(arguments)
    return commands[parsed.subcommand][1], parsed[parsed.subcommand].as_dict()


def _handle_stop_signals(handler: "signal._HANDLER") -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _stop(*_: object) -> NoReturn:
    _handle_stop_signals(signal.SIG_IGN)  # a second signal must not stop the files from being completed
    raise KeyboardInterrupt
