"""The ``transanomaly`` command."""

import logging
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import VideoError, find_videos, open_source, without_credentials
from anomalib_transanomaly.video.live import RECONNECT_S, is_live

from .detector import Detector
from .recorder import ANNOTATED, Recorder
from .report import VideoSummary

logger = logging.getLogger(__name__)

_INTERRUPTED = 130


class _Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        super().error(" ".join(map(without_credentials, message.split(" "))), ex)


def _parse(arguments: Sequence[str] | None) -> Namespace:
    score = _Parser(description="Score videos, frame folders, cameras and streams with a trained model.")
    score.add_argument("model", help="A checkpoint (.ckpt) or an OpenVINO export (model.xml).")
    score.add_argument("sources", nargs="+", help="Files, folders, camera numbers or stream URLs, scored in turn.")
    score.add_argument("--output", required=True, help="The folder for scores.csv, events.csv and report.html.")
    score.add_argument("--video", type=bool, default=False, help="Also write annotated copies of the videos.")
    score.add_argument("--overwrite", type=bool, default=False, help="Replace earlier results in that folder.")
    score.add_argument("--reconnect_s", type=float, default=RECONNECT_S, help="How long to wait for a dropped stream.")
    score.add_method_arguments(Detector, "load", skip={"path"})
    parser = _Parser(prog="transanomaly")
    parser.add_subcommands().add_subcommand("score", score, help=score.description)
    return parser.parse_args(arguments).score


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return 0 if every source was scored to its end."""
    options = _parse(arguments).as_dict()
    model, sources, output, video, overwrite, reconnect_s = (
        options.pop(name) for name in ("model", "sources", "output", "video", "overwrite", "reconnect_s")
    )
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service's stop completes the files too
    started = time.monotonic()
    try:
        detector = Detector.load(model, **options)
        with Recorder(detector, model, Path(output), video=video, overwrite=overwrite) as recorder:
            status = _score(recorder, sources, Path(output) / ANNOTATED, reconnect_s)
    except UsageError as error:
        print(error, file=sys.stderr)
        return 1
    except OSError as error:  # a full disk names no file
        print(f"{error.filename or output}: {error.strerror}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    videos = recorder.report.videos
    print(
        f"Frames scored: {sum(video.scored for video in videos)}. Events: {sum(video.events for video in videos)}. "
        f"Time: {time.monotonic() - started:.1f} s. Open {Path(output) / 'report.html'}"
    )
    return status


def _score(recorder: Recorder, sources: Sequence[str], annotated: Path, reconnect_s: float) -> int:
    summaries = recorder.report.videos
    with logging_redirect_tqdm():
        for location, problem in list(_expand(sources, annotated)):
            summaries.append(summary := VideoSummary(without_credentials(location), problem=problem))
            try:
                if not problem:
                    source = open_source(location, reconnect_s)
                    total = getattr(source, "estimated_length", None)
                    with tqdm(desc=summary.name[-40:], total=total, unit=" frames", leave=False, disable=None) as bar:
                        recorder.record(source, summary, bar.update)
                    if not summary.scored:
                        logger.warning("%s: a score needs 5 consecutive frames, and it has none", summary.name)
            except VideoError as error:
                summary.problem = str(error)
            except KeyboardInterrupt:
                return _INTERRUPTED
            finally:
                if summary.problem:
                    print(summary.problem, file=sys.stderr)
                if summary.frames:
                    print(f"{summary.name}: {summary.describe()}", flush=True)
    return int(any(summary.problem for summary in summaries))


def _expand(sources: Sequence[str], annotated: Path) -> Iterator[tuple[str, str | None]]:
    """Yield each video or live source that the user means, or what is wrong with what they typed."""
    for source in sources:
        try:
            for found in [source] if is_live(source) else find_videos(source):
                if found == source or Path(found).resolve().parent != annotated.resolve():
                    yield found, None
        except VideoError as error:
            yield source, str(error)
