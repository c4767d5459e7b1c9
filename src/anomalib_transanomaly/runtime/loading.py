"""Choosing the backend for a model file. Each is imported only when it is needed."""

import os
from pathlib import Path

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import shown_name

from .backend import Backend, Cores
from .options import Options


def load_backend(path: str | os.PathLike[str], options: Options, cores: Cores = "all") -> Backend:
    """Load a checkpoint (``.ckpt``) or an OpenVINO export (``model.xml``)."""
    if not Path(path).is_file():
        raise UsageError(f"{shown_name(path)}: no such model file")
    if (path := Path(path)).suffix == ".xml":
        from .openvino_backend import OpenVINOBackend

        return OpenVINOBackend(path, options.precision, options.device, cores)
    if path.suffix != ".ckpt":
        raise UsageError(f"{path}: expected a checkpoint (.ckpt) or an OpenVINO export (.xml)")
    try:
        from .torch_backend import TorchBackend
    except ModuleNotFoundError as error:
        raise UsageError(f"{path}: a checkpoint needs {error.name}, which is not installed; use its export") from None
    return TorchBackend(path, options.device, cores)
