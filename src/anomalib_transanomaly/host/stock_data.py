"""Reading the files of anomalib's UCSDped and Avenue datamodules, which are themselves left untouched.

Their own datasets give 2-frame clips, skip frames, decode each frame for every clip, need a system FFmpeg, fail on
Ped1's clips without masks and on Avenue's .mat masks, and validate on the test set.
"""

from pathlib import Path

import numpy as np
from anomalib.data import Avenue, UCSDped
from anomalib.data.datasets.base.video import VideoTargetFrame
from lightning.pytorch import LightningDataModule

from anomalib_transanomaly.data import FootageDataModule, LabelledVideo
from anomalib_transanomaly.data.labels import FrameLabels, frame_labels, read_ucsd_labels
from anomalib_transanomaly.data.masks import open_masks
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import Video, find_videos

_DEFAULT_AVENUE_MASKS = Path("datasets/avenue/ground_truth_demo")


def as_footage(datamodule: LightningDataModule) -> FootageDataModule:
    """Return a datamodule that feeds TransAnomaly from the same files."""
    if isinstance(datamodule, FootageDataModule):
        return datamodule
    if isinstance(datamodule, UCSDped):
        return _UCSDped(datamodule)
    if isinstance(datamodule, Avenue):
        return _Avenue(datamodule)
    raise UsageError(
        f"TransAnomaly cannot read {type(datamodule).__name__}. It reads UCSDped, Avenue, DemoScene and VideoFile, "
        "and any other videos or frame folders through VideoFolder"
    )


class _StockFootage(FootageDataModule):
    def __init__(self, stock: UCSDped | Avenue) -> None:
        if stock.target_frame != VideoTargetFrame.LAST:
            raise UsageError(f"--data.target_frame is {stock.target_frame.value}; TransAnomaly scores the last frame")
        if stock.val_augmentations or stock.test_augmentations:
            raise UsageError("TransAnomaly scores video as it is, so it takes --data.train_augmentations alone")
        super().__init__(stock.train_augmentations)
        self.stock = stock
        self.category = stock.category

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.stock.name

    def prepare_data(self) -> None:
        self.stock.prepare_data()

    def _videos(self, folder: Path) -> list[Video]:
        if not folder.is_dir():
            found = ", ".join(sorted(path.name for path in folder.parent.glob("*"))[:5]) or "nothing"
            raise UsageError(f"{folder.parent}: expected a folder {folder.name} of {self.name} clips; found {found}")
        return self.open_videos(name for name in find_videos(folder) if not name.endswith("_gt"))


def _labels_from_masks(video: Video, masks: Path) -> FrameLabels:
    mask_of = open_masks(masks)  # at full size, where no small mask vanishes
    return np.array([mask_of(frame).any() for frame in range(video.count_frames())])


class _UCSDped(_StockFootage):
    def normal_videos(self) -> list[Video]:
        return self._videos(self.stock.root / self.category / "Train")

    def test_videos(self) -> list[LabelledVideo]:
        folder = self.stock.root / self.category / "Test"
        label_file = folder / f"{self.category}.m"
        listed = read_ucsd_labels(label_file) if label_file.exists() else {}
        labelled = []
        for video in self._videos(folder):
            clip, masks = video.path.stem, folder / f"{video.path.stem}_gt"
            if clip in listed:
                labels = frame_labels(listed[clip], video.count_frames())
            elif masks.is_dir():
                labels = _labels_from_masks(video, masks)
            else:
                raise UsageError(f"{video.name}: has no labels, neither in {label_file} nor as {masks.name}")
            labelled.append(LabelledVideo(video, labels, masks if masks.is_dir() else None))
        return labelled


class _Avenue(_StockFootage):
    stock: Avenue

    def normal_videos(self) -> list[Video]:
        return self._videos(self.stock.root / "training_videos")

    def test_videos(self) -> list[LabelledVideo]:
        folder = self.stock.gt_dir
        beside_videos = self.stock.root / _DEFAULT_AVENUE_MASKS.name
        if folder == _DEFAULT_AVENUE_MASKS and beside_videos.is_dir():  # gt_dir does not follow root
            folder = beside_videos
        labelled = []
        for video in self._videos(self.stock.root / "testing_videos"):
            converted = folder / "testing_label_mask" / f"{video.path.stem.lstrip('0')}_label"
            masks = converted if converted.is_dir() else converted.with_suffix(".mat")
            labelled.append(LabelledVideo(video, _labels_from_masks(video, masks), masks))
        return labelled
