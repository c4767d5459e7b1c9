"""The notebooks run from top to bottom, outside the checkout, and show what they say."""

import os
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from support import BIN, REPOSITORY, read_rows


@pytest.fixture
def execute(monkeypatch):
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)

    def outputs(name):
        notebook = nbclient.execute(nbformat.read(REPOSITORY / f"notebooks/{name}.ipynb", 4), cwd=".")
        shown = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return "".join(each.get("text", "") for each in shown), sum(
            "image/png" in each.get("data", {}) for each in shown
        )

    return outputs


def test_the_method_notebook(execute):
    text, pictures = execute("method")
    assert pictures == 3
    assert float(re.search(r"motion: frame AUROC (\S+)", text)[1]) > 0.9


def test_the_own_camera_notebook(execute):
    _, pictures = execute("own-camera")
    assert pictures == 1
    assert any(int(event["start_frame"]) < 60 < int(event["end_frame"]) for event in read_rows("scores/events.csv"))
    assert Path("scores/report.html").exists()
