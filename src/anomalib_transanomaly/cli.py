"""The ``transanomaly`` command."""

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm

from .errors import UsageError, VideoError, is_disk_fault
from .outputs.console import ConsoleHandler, say
from .outputs.recorder import ANNOTATED, REPORT, Recorder
from .outputs.summary import VideoSummary
from .runtime import Detector, Options, check_not_lost
from .video import find_videos, is_stream, is_url, shown_name

_INTERRUPTED = 130
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return 0 if every source was scored to its end."""
    options = _parse(sys.argv[1:] if arguments is None else arguments).as_dict()
    model, sources, output, video, overwrite = map(options.pop, ("model", "sources", "output", "video", "overwrite"))
    logging.basicConfig(format="%(message)s", handlers=[ConsoleHandler()])
    started = time.monotonic()
    try:
        _handle_stop_signals(_stop)
        if is_url(output):
            raise UsageError(f"--output is {shown_name(output)}, and must be a folder")
        detector = Detector.load(model, **options)
        jobs = _plan(detector, sources, Path(output, ANNOTATED))
        with Recorder(Path(output), model, detector.threshold, video=video, overwrite=overwrite) as recorder:
            status = _score_all(detector, jobs, recorder)
            _handle_stop_signals(signal.SIG_IGN)  # only the files remain to be completed
    except UsageError as error:
        say(str(error), sys.stderr)
        return 1
    except OSError as error:  # a full disk names no file
        say(f"{error.filename or output}: {error.strerror}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    scored, events = (sum(getattr(video, name) for video in recorder.videos) for name in ("scored", "events"))
    ending = f"Open {Path(output, REPORT)}" if recorder.sinks else f"The earlier results in {output} are untouched."
    say(f"Frames scored: {scored}. Events: {events}. Time: {time.monotonic() - started:.1f} s. {ending}")
    return status


def _parse(arguments: Sequence[str]) -> Namespace:
    class Parser(ArgumentParser):
        def error(self, message: str, ex: Exception | None = None) -> NoReturn:  # noqa: ARG002
            if any(map(is_url, arguments)) and not re.fullmatch(r"Option '[\w.]+' is required[\w .]+", message):
                # The message may quote any part of the URL, in any spelling, so only flags' names are kept of it.
                flags = sorted(set(re.findall(r'(?:(?<!\S)--|key ")(\w+)', message))) or ["an argument"]
                message = f"check {', '.join(flags)}. No value is shown, since a URL can hold a secret"
            super().error(message)

    score = Parser(description="Score videos, frame folders, cameras and streams with a trained model.")
    score.add_argument("model", help="A checkpoint (.ckpt) or an OpenVINO export (model.xml).")
    score.add_argument("sources", nargs="+", help="Files, folders, camera numbers or stream URLs, scored in turn.")
    score.add_argument("--output", required=True, help="The folder for scores.csv, events.csv and report.html.")
    score.add_argument("--video", type=bool, default=False, help="Also write annotated copies of the videos.")
    score.add_argument("--overwrite", type=bool, default=False, help="Replace earlier results in that folder.")
    score.add_class_arguments(Options)
    parser = Parser(prog="transanomaly")
    parser.add_subcommands().add_subcommand("score", score, help=score.description)
    return parser.parse_args(arguments).score


def _handle_stop_signals(handler: "signal._HANDLER") -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _stop(*_: object) -> NoReturn:
    _handle_stop_signals(signal.SIG_IGN)  # a second signal must not stop the files from being completed
    raise KeyboardInterrupt


@dataclass
class _Job:
    location: str
    summary: VideoSummary


def _plan(detector: Detector, sources: Sequence[str], annotated: Path) -> list[_Job]:
    """Return the videos that the user means, and last any live source, since it has no end."""
    jobs = [job for source in sources for job in _expand(source, annotated)]
    streams = [job for job in jobs if is_stream(job.location)]
    hosts = [job.summary.name for job in streams]
    for number, job in enumerate(streams, start=1):
        if hosts.count(job.summary.name) > 1:  # what tells them apart may be secret
            job.summary.name += f" ({number})"
    live = [job for job in streams if len(streams) == 1 or _is_live(detector, job.location)]
    if len(live) > 1:
        raise UsageError(
            f"{live[0].summary.name} and {live[1].summary.name} are both live, and score would never get to the "
            "second. Run one command for each; `transanomaly watch`, for many cameras at once, is not released yet"
        )
    return sorted(jobs, key=lambda job: job in live)


def _is_live(detector: Detector, location: str) -> bool:
    try:
        return detector.open(location).is_live
    except VideoError:  # it may be back by its turn
        return not location.lower().startswith(("http:", "https:", "ftp:", "file:"))


def _expand(source: str, annotated: Path) -> Iterator[_Job]:
    try:
        for found in [source] if is_stream(source) else find_videos(source):
            if Path(os.path.realpath(found)).parent != annotated.resolve():
                yield _Job(found, VideoSummary(shown_name(found)))
            elif found == source:
                raise UsageError(f"{source}: is among the results that would be replaced; choose another --output")
    except VideoError as error:
        yield _Job("", VideoSummary(shown_name(source), problem=str(error)))


def _score_all(detector: Detector, jobs: Sequence[_Job], recorder: Recorder) -> int:
    for job in jobs:
        recorder.videos.append(summary := job.summary)
        try:
            if not summary.problem:
                _score(detector, job, recorder)
        except VideoError as error:
            summary.problem = str(error)
        except KeyboardInterrupt:
            return _INTERRUPTED
        except Exception as error:  # a fault in one source must cost no other
            if isinstance(error, UsageError) or is_disk_fault(error):
                raise
            summary.problem = f"{summary.name}: cannot be scored ({type(error).__name__}: {error})".splitlines()[0]
        finally:
            if summary.problem:
                say(summary.problem, sys.stderr)
            if summary.frames:
                say(f"{summary.name}: {summary.describe()}")
    return int(any(summary.problem for summary in recorder.videos))


def _score(detector: Detector, job: _Job, recorder: Recorder) -> None:
    source, summary = detector.open(job.location), job.summary
    source.name, summary.rate, summary.is_live = summary.name, source.rate or detector.frame_rate, source.is_live
    total = getattr(source, "stated_length", None)
    with (
        closing(detector.follow(source)) as frames,
        tqdm(frames, summary.name[-40:], total, unit=" frames", leave=False, disable=None) as progress,
    ):
        recorder.record(summary, progress)
    check_not_lost(source)
    if not summary.scored:
        say(f"{summary.name}: a score needs 5 consecutive frames, and it has none", sys.stderr)
