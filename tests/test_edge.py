"""The small install, which has neither torch nor anomalib."""

import os
import tomllib
from pathlib import Path

import pytest

from support import REPOSITORY, read_rows, run

EDGE = os.environ.get("TRANSANOMALY_EDGE")


def test_its_requirements_are_among_the_packages_own():
    own = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set((REPOSITORY / "deploy/edge.txt").read_text().splitlines()[1:]) < set(own)


@pytest.mark.skipif(not EDGE, reason="needs the venv that .ci/run makes")
def test_it_scores_and_calibrates_an_export_and_refuses_a_checkpoint(exported, checkpoint, yard):
    command, python = Path(EDGE, "bin/transanomaly"), Path(EDGE, "bin/python")
    assert "No module named 'torch'" in run(python, "-c", "import torch", status=1)
    run(python, "-c", "import anomalib_transanomaly.service.service, anomalib_transanomaly.video.recording")
    run(command, "calibrate", exported, yard / "test/quiet.mp4", "--output=new")
    run(command, "score", "new/model.xml", yard / "test", "--output=out")
    assert [row["kind"] for row in read_rows("out/events.csv")] == ["motion"]
    assert "a checkpoint needs torch" in run(command, "score", checkpoint, yard / "test", "--output=no", status=1)
