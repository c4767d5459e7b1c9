"""Folders of recordings: on every core, resumed, and on a Ray cluster. Each gives what one process would."""

import os
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from anomalib_transanomaly import Detector
from support import EVENT, contents, finish, read_rows, run, scene, start, wait_for, write_video

COUNT = 24
OUTPUTS = ("scores.csv", "events.csv", "report.html")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    for seed in range(3):
        write_video(root / f"{seed}.mp4", scene(400, seed, event=EVENT if seed else ()))
    for at in range(3, COUNT):
        shutil.copy(root / f"{at % 3}.mp4", root / f"{at}.mp4")
    (root / "5b.mp4").write_text("text")
    return root


@pytest.fixture(scope="module")
def expected(exported, archive, tmp_path_factory):
    """The results of one process on one core."""
    output = tmp_path_factory.mktemp("run") / "out"
    run("transanomaly", "score", exported, archive, "--output", output, status=1, under=("taskset", "-c", "0"))
    assert len(read_rows(output / "events.csv")) == 16
    return results(output)


def results(folder="out"):
    """Return the three files, without the way from the report to the videos."""
    return [re.sub(r'data-clip=".*/', "", Path(folder, name).read_text()) for name in OUTPUTS]


def wait_for_files(count):
    wait_for(lambda: Path("out/scores.csv").exists() and Path("out/scores.csv").read_text().count("\n") > 400 * count)


def workers(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_every_core_is_used_and_a_worker_that_dies_costs_only_a_retry(exported, archive, expected):
    process = start("transanomaly", "score", exported, archive, "--output=out")
    wait_for_files(1)
    first, _, *_ = workers(process)
    first.kill()
    assert finish(process, 1).count("5b.mp4: cannot be opened") == 1
    assert results() == expected


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_run_goes_on_where_it_stopped(exported, archive, expected, stop):
    command = ("transanomaly", "score", exported, archive, "--output=out", "--resume=true")
    process = start(*command, under=("taskset", "-c", "0") if stop == signal.SIGTERM else ())
    wait_for_files(2.5)
    children = workers(process)
    process.send_signal(stop)
    finish(process, 130 if stop == signal.SIGTERM else -stop)
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in children), 20)
    before = contents("out")
    assert "scored with another threshold" in run(*command, "--threshold=0.6", status=1)
    assert contents("out").items() <= before.items()
    output = run(*command, status=1)
    assert "/0.mp4: 396 of 400" not in output
    assert f"/{COUNT - 1}.mp4: 396 of 400" in output
    assert results() == expected


def test_resuming_takes_in_new_files_and_one_that_has_grown(exported):
    write_video("cam/a.mp4", scene(20))
    write_video("cam/b.mp4", scene(20))
    command = ("transanomaly", "score", exported, "cam", "--output=out", "--resume=true")
    run(*command)
    write_video("cam/b.mp4", scene(30))
    write_video("cam/c.mp4", scene(10))
    assert "a.mp4" not in run(*command)
    scores = [result.score for name in "abc" for result in Detector.load(exported).score(f"cam/{name}.mp4")]
    assert [float(row["score"]) for row in read_rows("out/scores.csv") if row["score"]] == scores


def test_a_ray_cluster_gives_the_same_results_though_a_node_dies(exported, archive, expected, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then binds to loopback alone
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or the other tests would starve its workers
    pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        process = start("transanomaly", "score", exported, archive, "--output=out", "--ray", cluster.address)
        wait_for_files(3)
        cluster.remove_node(second, allow_graceful=False)
        assert process.poll() is None
        finish(process, 1)
    finally:
        cluster.shutdown()
    assert results() == expected
