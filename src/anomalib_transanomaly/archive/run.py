"""Scoring every source in turn, or many at once, with the same results."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

import cv2
from tqdm import tqdm

from anomalib_transanomaly.errors import VideoError
from anomalib_transanomaly.outputs.console import say
from anomalib_transanomaly.outputs.recorder import Recorder
from anomalib_transanomaly.outputs.summary import VideoSummary
from anomalib_transanomaly.runtime import Detector
from anomalib_transanomaly.video import is_stream, open_video

from .jobs import Job, score
from .pools import on_cores, on_ray
from .worker import Setup

logger = logging.getLogger(__name__)

_FRAMES_FOR_A_WORKER = 2000  # fewer are scored before a process has started and compiled the model


def score_all(detector: Detector, jobs: Sequence[Job], recorder: Recorder, setup: Setup, ray: str | None) -> None:
    """Score the sources that the recorder does not hold yet."""
    jobs = [job for job in jobs if not recorder.claim(job.summary)]
    for are_streams, group in groupby(jobs, lambda job: is_stream(job.location)):
        alike = list(group)
        workers = 1 if are_streams or ray else _workers(detector, alike, setup)
        if workers == 1 and (are_streams or not ray):
            for job in alike:
                _score_here(detector, job, recorder)
            continue
        if any(job.summary.annotated for job in alike):  # the workers write these into the folder themselves
            recorder.remove_earlier()
        with closing(on_ray(setup, alike, ray) if ray else on_cores(setup, alike, workers)) as results:
            for part, warnings in tqdm(results, total=len(alike), unit=" files", leave=False, disable=None):
                for warning in warnings:
                    logger.warning("%s", warning)
                recorder.add(part)
                _describe(part.summary)


def _score_here(detector: Detector, job: Job, recorder: Recorder) -> None:
    recorder.videos.append(job.summary)
    try:
        score(detector, job, recorder.record)
        recorder.note_finished(job.summary)
    finally:
        _describe(job.summary)


def _describe(summary: VideoSummary) -> None:
    if summary.problem:
        say(summary.problem, sys.stderr)
    elif summary.frames and not summary.scored:
        say(f"{summary.name}: a score needs 5 consecutive frames, and it has none", sys.stderr)
    if summary.frames:
        say(f"{summary.name}: {summary.describe()}")


def _workers(detector: Detector, jobs: Sequence[Job], setup: Setup) -> int:
    """Return how many processes the files are worth. A GPU is kept busy by one."""
    most, frames = min(cv2.getNumberOfCPUs(), len(jobs)), 0
    devices = {"cpu", "auto"} if Path(setup.model).suffix == ".xml" else {"cpu"}
    if most == 1 or detector.options.device.lower() not in devices:
        return 1
    for job in jobs:
        with suppress(VideoError):
            frames += 0 if job.summary.problem else getattr(open_video(job.location), "stated_length", 0)
        if frames >= most * _FRAMES_FOR_A_WORKER:
            break
    return max(1, min(most, frames // _FRAMES_FOR_A_WORKER))
