"""Time this checkout's OpenVINO export beside an earlier release's, taking turns, and compare their scores.

git worktree add ../release 39eec69
python benchmarks/against_release.py ../release/src RELEASE_CHECKPOINT clip.mp4
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from jsonargparse import auto_cli
from runs import spread, table

# It uses only what the first release documents.
_MEASURE = """
import json, sys, time, av
from anomalib_transanomaly import Detector

model, video = sys.argv[1:]
detector = Detector.load(model)
frames = [frame.to_ndarray(format="rgb24") for frame in av.open(video).decode(video=0)]
work = {"a file": lambda: list(detector.score(video)), "`push`": lambda: list(map(detector.push, frames))}
print(json.dumps([result.score for result in Detector.load(model, precision="f32").score(video)]), flush=True)
for _ in sys.stdin:
    times = {}
    for name, run in work.items():
        started = time.perf_counter()
        run()
        times[name] = (time.perf_counter() - started) / len(frames)
    print(json.dumps(times), flush=True)
"""


def started(source: Path, checkpoint: Path, video: Path, folder: Path) -> subprocess.Popen[str]:
    """Export with the code in ``source``, and start a process that times the export whenever it reads a line."""
    environment = os.environ | {"PYTHONPATH": str(source.resolve())}
    export = ("export", "--model=TransAnomaly", "--export_type=openvino", f"--ckpt_path={checkpoint}")
    anomalib = Path(sys.executable).with_name("anomalib")
    subprocess.run([anomalib, *export, f"--export_root={folder}"], env=environment, stdout=sys.stderr, check=True)
    command = [sys.executable, "-c", _MEASURE, folder / "weights/openvino/model.xml", video]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def turn(process: subprocess.Popen[str]) -> dict[str, float]:
    """Return one turn's seconds for each frame."""
    print(file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def main(release: Path, checkpoint: Path, video: Path, turns: int = 15) -> None:
    """Print the times, and the largest difference between the scores in f32.

    Args:
        release: The ``src`` folder of the earlier release.
        checkpoint: One that it saved.
        video: What to score.
        turns: How often each is timed.
    """
    with (
        TemporaryDirectory() as folder,
        started(release, checkpoint, video, Path(folder, "old")) as old,
        started(Path(__file__).parents[1] / "src", checkpoint, video, Path(folder, "new")) as new,
    ):
        gap = np.abs(np.subtract(*(json.loads(each.stdout.readline()) for each in (old, new)))).max()
        _, *times = [(turn(old), turn(new)) for _ in range(turns + 1)]  # the first compiles
    rows = []
    for name in times[0][0]:
        before, now = np.transpose([(first[name], second[name]) for first, second in times])
        rows.append(
            (name, f"{1000 * np.median(before):.2f}", f"{1000 * np.median(now):.2f}", spread(before / now, ".2f"))
        )
    print(table(("Work", "The release, ms", "Now, ms", "Speed over the release's"), rows))
    print(f"Scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    auto_cli(main)
