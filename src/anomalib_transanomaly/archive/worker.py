"""Scoring one file in another process, which may be on another machine."""

import logging
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass
from functools import lru_cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.annotated import AnnotatedCopies
from anomalib_transanomaly.outputs.recorder import Part
from anomalib_transanomaly.outputs.report import Pictures
from anomalib_transanomaly.outputs.sink import feed
from anomalib_transanomaly.outputs.tables import EventTable, ScoreTable
from anomalib_transanomaly.runtime import Detector, Options
from anomalib_transanomaly.runtime.loading import load_backend

from .jobs import Job, score

_MAX_WARNINGS = 10_000


@dataclass(frozen=True)
class Setup:
    """What every worker needs. Paths are as the user gave them, relative to ``folder``."""

    folder: Path
    model: str
    fingerprint: int | None
    options: Options
    output: Path


class Finished(NamedTuple):
    """A file's results, and what scoring it had to say."""

    part: Part
    warnings: list[str]


def score_file(setup: Setup, job: Job) -> Finished:
    """Score a file on one core."""
    if not setup.folder.is_dir():
        raise UsageError(f"{setup.folder}: a worker cannot see this folder; every node must mount it at the same path")
    logger, heard = logging.getLogger("anomalib_transanomaly"), BufferingHandler(_MAX_WARNINGS)
    logger.handlers, logger.propagate = [heard], False
    with chdir(setup.folder), TemporaryDirectory() as scratch:
        scores, events = Path(scratch, "scores"), Path(scratch, "events")
        with ExitStack() as stack:
            sinks = [
                ScoreTable(scores, 0),
                EventTable(events, 0),
                Pictures([job.summary]),
                AnnotatedCopies(setup.output),
            ]
            for sink in sinks:
                stack.enter_context(closing(sink))
            score(_detector(setup), job, partial(feed, lambda: sinks), show_progress=False)
        part = Part(job.summary, scores.read_bytes(), events.read_bytes())
    return Finished(part, [record.getMessage() for record in heard.buffer])


@lru_cache(1)
def _detector(setup: Setup) -> Detector:
    cv2.setNumThreads(1)
    return Detector(load_backend(setup.model, setup.options, "one"), setup.options)
