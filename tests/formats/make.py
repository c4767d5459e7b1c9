"""Write this format version's fixtures, from DemoScene: python tests/formats/make.py

Run it once, when FORMAT_VERSION rises. A released version's archive never changes.
"""

import json
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lightning.pytorch import seed_everything

from anomalib_transanomaly import DemoScene, Detector, TransAnomaly
from anomalib_transanomaly.storage.formats import FORMAT_VERSION
from support import TINY_PAPER, decode, engine, write_frames

MODELS = {"fast": {"image_size": 64, "widths": (4, 4), "dim": 4}, "paper": TINY_PAPER}


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(archive):
    seed_everything(0)
    for preset, settings in MODELS.items():
        run, folder = engine(max_steps=60), Path("kept", preset)
        run.fit(TransAnomaly(preset, **settings), datamodule=DemoScene())
        frames = write_frames("kept/frames", decode("datasets/demo_scene/test/1_running.mp4")[34:46, ::3, ::3])
        for kind in ("openvino", "onnx", "torch"):
            engine().export(TransAnomaly(), kind, folder, ckpt_path=run.best_model_path)
        checkpoint = Path(run.best_model_path).rename(folder / "weights/model.ckpt")
        (folder / "scores.json").write_text(
            json.dumps([each.score for each in Detector.load(checkpoint).score(frames)])
        )
    with tarfile.open(archive, "x:xz") as kept:
        kept.add("kept", ".", filter=anonymous)


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"{FORMAT_VERSION}.tar.xz")
    with TemporaryDirectory() as scratch, chdir(scratch):
        main(target)
