"""Spreading files over this machine's cores, or over a Ray cluster. Results come back in the files' order."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import TypeVar

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.outputs.recorder import Part

from .jobs import Job
from .worker import Finished, Setup, score_file

_AHEAD = 4  # files for each worker, so that a long one holds up the others for little, and few results wait in memory
_RETRIES = 3
_Ticket = TypeVar("_Ticket")


def on_cores(setup: Setup, jobs: Sequence[Job], workers: int) -> Generator[Finished, None, None]:
    """Score files in a process for each core. One that kills its worker is tried again, alone."""
    waiting, alone = deque(jobs), False
    while waiting:
        batch = [waiting[0]] if alone else list(waiting)
        pool = ProcessPoolExecutor(min(workers, len(batch)), multiprocessing.get_context("spawn"), _follow_parent)
        try:
            for future in _ahead(lambda job, pool=pool: pool.submit(score_file, setup, job), batch, workers):  # type: ignore[misc]
                yield Future.result(future)
                waiting.popleft()
            alone = False
        except BrokenProcessPool:
            if alone:
                yield _given_up(waiting.popleft())
            alone = not alone
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
            pool.shutdown(cancel_futures=True)


def on_ray(setup: Setup, jobs: Sequence[Job], address: str) -> Generator[Finished, None, None]:
    """Score files as Ray's tasks, which it runs again if their worker or their node dies."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UsageError('--ray needs Ray on every node: pip install ".[ray]" in the clone') from None
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError):
        raise UsageError("--ray: no cluster answers at that address") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would exit without completing the files
    try:
        task = ray.remote(num_cpus=1, max_retries=_RETRIES)(score_file)
        cores = int(ray.cluster_resources().get("CPU", 1))
        for job, ticket in zip(jobs, _ahead(lambda job: task.remote(setup, job), jobs, cores), strict=True):
            try:
                yield ray.get(ticket)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError:
                yield _given_up(job)
    finally:
        ray.shutdown()


def _ahead(start: Callable[[Job], _Ticket], jobs: Iterable[Job], workers: int) -> Iterator[_Ticket]:
    """Yield each job's ticket, once enough later ones have been started."""
    started: deque[_Ticket] = deque()
    for job in jobs:
        started.append(start(job))
        if len(started) > _AHEAD * workers:
            yield started.popleft()
    while started:
        yield started.popleft()


def _given_up(job: Job) -> Finished:
    summary = replace(job.summary, problem=f"{job.summary.name}: cannot be scored (its worker died each time)")
    return Finished(Part(summary, b"", b""), [])


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_it, daemon=True).start()
