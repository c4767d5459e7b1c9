"""Making our classes known to anomalib by their bare names. ``_anomalib_plugins`` is what gets us imported."""

from anomalib import data, models

from anomalib_transanomaly.data import DemoScene, VideoFile, VideoFolder


def register(model: type) -> None:
    """``get_model`` and ``get_datamodule`` look a ``class_path`` up as an attribute of anomalib's own packages."""
    setattr(models, model.__name__, model)
    for datamodule in (DemoScene, VideoFile, VideoFolder):
        setattr(data, datamodule.__name__, datamodule)
