"""Where an export goes, so that it never replaces another run's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anomalib_transanomaly.outputs.console import say

from .calls import engine_arguments
from .run_folder import results_root
from .versions import CHECKPOINT, claim_version, clear_way, is_version, point, refresh_latest


@contextmanager
def export_folder(export_root: Path | str, kind: str) -> Iterator[Path]:
    """Yield the folder for an export of this type.

    Unless the user chose an ``export_root``, that is in the run of its checkpoint, and anomalib's usual folder, which
    all runs share, becomes a link to it.
    """
    inside, call = Path("weights", kind), engine_arguments("export")
    usual = Path(export_root) / inside
    if call is None or Path(export_root) != Path(call["self"].trainer.default_root_dir):
        if usual.is_symlink() and usual.readlink().parts[-2:] == inside.parts:
            usual.unlink()  # it leads to an earlier run's export
        yield usual
        return

    root = results_root(call["self"].trainer).resolve()
    others = root / call["model"].name / "exports"
    checkpoint = call["ckpt_path"] or call["model"].saved_as or Path()
    run = checkpoint.parent.parent.parent
    if not (is_version(run) and checkpoint == run / CHECKPOINT and run.is_relative_to(root)):
        run = claim_version(others)
    yield run / inside
    clear_way(root / inside, others, inside)
    point(root / inside, run / inside)
    refresh_latest(run.parent)
    say(f"Export: {run / inside}")
