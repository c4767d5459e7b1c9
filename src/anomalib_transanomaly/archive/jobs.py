"""From what a user names to the sources to score, and scoring one of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tqdm import tqdm

from anomalib_transanomaly.errors import UsageError, VideoError, is_disk_fault
from anomalib_transanomaly.outputs.recorder import ANNOTATED
from anomalib_transanomaly.outputs.summary import VideoSummary
from anomalib_transanomaly.runtime import Detector, Result, check_not_lost
from anomalib_transanomaly.video import FileStems, Frame, find_videos, is_stream, shown_name

Record = Callable[[VideoSummary, Iterable[tuple[Frame, Result | None]]], None]
_PLAYABLE = {".mp4", ".m4v", ".mov", ".mkv", ".webm"}


@dataclass
class Job:
    """A source, and what is known of it so far."""

    location: str
    summary: VideoSummary


def plan(detector: Detector, sources: Sequence[str], output: Path, *, annotated: bool) -> list[Job]:
    """Return the videos that the user means, and last any live source, since it has no end."""
    jobs = [job for source in sources for job in _expand(source, output / ANNOTATED)]
    streams = [job for job in jobs if is_stream(job.location)]
    hosts = [job.summary.name for job in streams]
    for number, job in enumerate(streams, start=1):
        if hosts.count(job.summary.name) > 1:  # what tells them apart may be secret
            job.summary.name += f" ({number})"
    live = [job for job in streams if len(streams) == 1 or _is_live(detector, job.location)]
    if len(live) > 1:
        raise UsageError(
            f"{live[0].summary.name} and {live[1].summary.name} are both live, and score would never get to the "
            "second. `transanomaly watch` serves many cameras at once"
        )
    jobs, stems = sorted(jobs, key=lambda job: job in live), FileStems()
    for job in jobs:
        if annotated:
            job.summary.annotated = f"{ANNOTATED}/{stems.take(job.summary.name)}.mp4"
            job.summary.playable = quote(os.fsencode(job.summary.annotated))
        elif Path(job.location).suffix.lower() in _PLAYABLE and not is_stream(job.location):
            job.summary.playable = _link(Path(job.location), output)
    return jobs


def score(detector: Detector, job: Job, record: Record, *, show_progress: bool = True) -> None:
    """Score one source. Whatever is wrong with it goes into its summary, so that it costs no other."""
    summary = job.summary
    try:
        if summary.problem:
            return
        source = detector.open(job.location)
        source.name, summary.rate, summary.is_live = summary.name, source.rate or detector.frame_rate, source.is_live
        total, hidden = getattr(source, "stated_length", None), None if show_progress else True
        with (
            closing(detector.follow(source)) as frames,
            tqdm(frames, summary.name[-40:], total, unit=" frames", leave=False, disable=hidden) as progress,
        ):
            record(summary, progress)
        check_not_lost(source)
    except VideoError as error:
        summary.problem = str(error)
    except Exception as error:
        if isinstance(error, UsageError) or is_disk_fault(error):
            raise
        summary.problem = f"{summary.name}: cannot be scored ({type(error).__name__}: {error})".splitlines()[0]


def _link(video: Path, output: Path) -> str:
    try:
        return quote(os.fsencode(Path(os.path.relpath(video, output)).as_posix()))
    except ValueError:  # it is on another drive
        return video.absolute().as_uri()


def _is_live(detector: Detector, location: str) -> bool:
    try:
        return detector.open(location).is_live
    except VideoError:  # it may be back by its turn
        return not location.lower().startswith(("http:", "https:", "ftp:", "file:"))


def _expand(source: str, annotated: Path) -> Iterator[Job]:
    try:
        for found in [source] if is_stream(source) else find_videos(source):
            if Path(os.path.realpath(found)).parent != annotated.resolve():
                yield Job(found, VideoSummary(shown_name(found)))
            elif found == source:
                raise UsageError(f"{source}: is among the results that would be replaced; choose another --output")
    except VideoError as error:
        yield Job("", VideoSummary(shown_name(source), problem=str(error)))
