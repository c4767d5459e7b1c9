"""Reading the files of anomalib's video datamodules, which are themselves left untouched.

Their own datasets give 2-frame clips, skip frames, decode each frame for every clip, need a system FFmpeg, fail on
Ped1's clips without masks and on Avenue's .mat masks, and validate on the test set.
"""

import inspect
import logging
from pathlib import Path
from typing import Any

import numpy as np
from anomalib.data import Avenue, ShanghaiTech, UCSDped
from anomalib.data.datasets.base.video import VideoTargetFrame
from lightning.pytorch import LightningDataModule

from anomalib_transanomaly.data import FootageDataModule, LabelledVideo
from anomalib_transanomaly.data.labels import FrameLabels, frame_labels, read_ucsd_labels
from anomalib_transanomaly.data.masks import open_masks
from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.settings import CLIP_LENGTH
from anomalib_transanomaly.video import Video
from anomalib_transanomaly.video.discovery import VIDEO_SUFFIXES
from anomalib_transanomaly.video.folder import first_names, is_leftover, visible_entries

logger = logging.getLogger(__name__)

Stock = UCSDped | Avenue | ShanghaiTech
_DEFAULT_AVENUE_MASKS = Path("datasets/avenue/ground_truth_demo")
_UCSD_RATE = 10  # its frame folders do not say
_BATCH_SIZES = {"train_batch_size": "batch_size", "eval_batch_size": "eval_batch_size"}
# What the model does in any case, and so may be asked for, beside the datamodule's default.
_FIXED: dict[str, tuple[set[object], str]] = {
    "target_frame": ({VideoTargetFrame.LAST}, "scores the last frame"),
    "clip_length_in_frames": ({CLIP_LENGTH}, f"scores clips of {CLIP_LENGTH} frames"),
    "frames_between_clips": ({1}, "scores every frame"),
    "val_split_mode": ({"from_train"}, "validates on held-out training video"),
    "val_split_ratio": ({0.1}, "holds out a tenth of the training video"),
}


def as_footage(datamodule: LightningDataModule) -> FootageDataModule:
    """Return a datamodule that feeds TransAnomaly from the same files."""
    if isinstance(datamodule, FootageDataModule):
        return datamodule
    for stock, reader in ((UCSDped, _UCSDped), (Avenue, _Avenue), (ShanghaiTech, _ShanghaiTech)):
        if isinstance(datamodule, stock):
            return reader(datamodule, stock)
    raise UsageError(
        f"TransAnomaly cannot read {type(datamodule).__name__}. It reads UCSDped, Avenue, ShanghaiTech, DemoScene and "
        "VideoFile, and any other videos or frame folders through VideoFolder"
    )


def batch_sizes(datamodule: object, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the batch sizes that the user gave a stock datamodule, as settings of the model."""
    given = datamodule.given if isinstance(datamodule, _StockFootage) else {}
    for flag, setting in _BATCH_SIZES.items():
        if flag in given and overrides.get(setting, given[flag]) != given[flag]:
            raise UsageError(f"--data.{flag} is {given[flag]} and --model.{setting} is {overrides[setting]}; give one")
    return {setting: given[flag] for flag, setting in _BATCH_SIZES.items() if flag in given}


class _StockFootage(FootageDataModule):
    def __init__(self, stock: Stock, kind: type) -> None:
        defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
        self.given = {
            name: vars(stock)[name] for name in vars(stock).keys() & defaults if vars(stock)[name] != defaults[name]
        }
        for flag, (accepted, reason) in _FIXED.items():
            if flag in self.given and (value := getattr(self.given[flag], "value", self.given[flag])) not in accepted:
                raise UsageError(f"--data.{flag} is {value}; TransAnomaly {reason}, so leave it out")
        if stock.val_augmentations or stock.test_augmentations:
            raise UsageError("TransAnomaly scores video as it is, so it takes --data.train_augmentations alone")
        if self.given.get("num_workers"):
            logger.warning("--data.num_workers changes nothing: TransAnomaly reads its frames from a cache, itself.")
        if "seed" in self.given:
            logger.warning("--data.seed changes nothing: the held-out frames are not random. See --seed_everything.")
        super().__init__(stock.train_augmentations, _UCSD_RATE if kind is UCSDped else None)
        self.stock = stock
        self.category = f"scene{stock.scene:02d}" if isinstance(stock, ShanghaiTech) else stock.category

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.stock.name

    def prepare_data(self) -> None:
        self.stock.prepare_data()

    def _check_frame_rate_is_used(self) -> None:
        """The user gave none."""

    def _videos(self, folder: Path, prefix: str = "") -> list[Video]:
        entries = visible_entries(folder) if folder.is_dir() else []
        clips = [
            entry
            for entry in entries
            if entry.name.startswith(prefix)
            and not (is_leftover(entry) or entry.name.endswith("_gt"))
            and (entry.is_dir() or entry.suffix.lower() in VIDEO_SUFFIXES)
        ]
        if not clips:
            found = first_names(sorted(path.name for path in entries or folder.parent.glob("*")))
            raise UsageError(f"{folder.parent}: expected {self.name} clips as {folder.name}/{prefix}*; found {found}")
        return self.open_videos(map(str, clips))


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


class _ShanghaiTech(_StockFootage):
    stock: ShanghaiTech

    def prepare_data(self) -> None:
        """Skip anomalib's re-encoding of every training video, which only its own decoder needs."""

    def normal_videos(self) -> list[Video]:
        original, converted = (self.stock.root / "training" / name for name in ("videos", "converted_videos"))
        return self._videos(converted if converted.is_dir() and not original.is_dir() else original, self._prefix)

    def test_videos(self) -> list[LabelledVideo]:
        labelled = []
        for video in self._videos(self.stock.root / "testing" / "frames", self._prefix):
            masks = self.stock.root / "testing" / "test_pixel_mask" / f"{video.path.name}.npy"
            labelled.append(LabelledVideo(video, _labels_from_masks(video, masks), masks))
        return labelled

    @property
    def _prefix(self) -> str:
        return f"{self.stock.scene:02d}_"
