"""Frame metrics that need to know the video, and a pixel AUROC in constant memory."""

import hashlib
import logging
import math
from abc import abstractmethod
from collections.abc import Sequence

import torch
from anomalib.metrics import AnomalibMetric, Evaluator, F1Score
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

logger = logging.getLogger(__name__)

_BINS = 2**16
_FOUND_PERCENT = 40  # of a frame's marked pixels


def _auroc_of_counts(normal: Tensor, anomalous: Tensor) -> Tensor:
    """Return the AUROC from each class's counts at rising scores. It is NaN with one class only."""
    normal, anomalous = normal.cpu().double(), anomalous.cpu().double()
    return ((anomalous * (normal.cumsum(0) - normal / 2)).sum() / (normal.sum() * anomalous.sum())).float()


def auroc(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the area under the ROC curve, for scores of any range."""
    values, ranks = scores.unique(return_inverse=True)
    return _auroc_of_counts(*(ranks[labels == label].bincount(minlength=len(values)) for label in (False, True)))


def regularity(psnr: Tensor) -> Tensor:
    """Return the paper's regularity of one video's frames: its PSNR rescaled to [0, 1]."""
    return (psnr - psnr.min()) / (psnr.max() - psnr.min()).clamp(min=1e-12)


def score_gap(regularities: Tensor, labels: Tensor) -> Tensor:
    """Return the mean regularity of normal frames minus that of anomalous ones."""
    return regularities[~labels].mean() - regularities[labels].mean()


class _FrameMetric(Metric):
    """Keeps each frame's score, label and place."""

    default_fields = ("pred_score", "gt_label", "video_path", "frames")
    full_state_update = False
    scores: list[Tensor]
    keys: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("keys", [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, labels: Tensor, videos: Sequence[str], frames: Tensor) -> None:
        # Numbers, unlike paths, can be gathered from other processes.
        ids = [int.from_bytes(hashlib.sha256(ascii(video).encode()).digest()[:7]) for video in videos]
        self.scores.append(scores.flatten().float())
        self.keys.append(torch.stack([frames.new_tensor(ids), frames.flatten(), labels.flatten().long()], dim=1))

    def compute(self) -> Tensor:
        scores = dim_zero_cat(self.scores).cpu().double()
        # A padding sampler repeats frames.
        keys, place = dim_zero_cat(self.keys).cpu().unique(dim=0, return_inverse=True)
        scores = scores.new_empty(len(keys)).scatter_(0, place, scores)
        lengths = keys[:, 0].unique_consecutive(return_counts=True)[1].tolist()
        return self._of_videos(scores.split(lengths), keys[:, 2].bool().split(lengths)).float()

    @abstractmethod
    def _of_videos(self, scores: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor: ...


class _PooledAUROC(_FrameMetric):
    def _of_videos(self, scores: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        return auroc(torch.cat(list(scores)), torch.cat(list(labels)))


class _RegularityAUROC(_FrameMetric):
    default_fields = ("raw_score", *_FrameMetric.default_fields[1:])

    def _of_videos(self, scores: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        return auroc(-torch.cat([regularity(-raw) for raw in scores]), torch.cat(list(labels)))


class _ScoreGap(_FrameMetric):
    default_fields = _RegularityAUROC.default_fields

    def _of_videos(self, scores: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        return score_gap(torch.cat([regularity(-raw) for raw in scores]), torch.cat(list(labels)))


class _MacroAUROC(_FrameMetric):
    def _of_videos(self, scores: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        areas = torch.stack([auroc(*video) for video in zip(scores, labels, strict=True)])
        if left_out := int(areas.isnan().sum()):
            logger.warning("macro_AUROC left out %d of %d videos, which have one class only.", left_out, len(areas))
        return areas.nanmean()


class _LocalisationAUROC(_PooledAUROC):
    default_fields = ("anomaly_map", "gt_mask", *_FrameMetric.default_fields[2:])

    def update(self, maps: Tensor, masks: Tensor, videos: Sequence[str], frames: Tensor) -> None:
        maps = maps.flatten(1)
        # All frames' pixels are selected at once, since each selection waits for a GPU.
        owners, pixels = masks.flatten(1).nonzero(as_tuple=True)
        counts = owners.bincount(minlength=len(maps))
        marked = maps[owners, pixels].split(counts.tolist())
        levels = torch.stack([_found_at(*frame) for frame in zip(maps, marked, strict=True)])
        super().update(levels, counts > 0, videos, frames)


def _found_at(pixels: Tensor, marked: Tensor) -> Tensor:
    """Return the highest threshold at which a frame counts as found, or as a false alarm if nothing is marked."""
    if not len(marked):
        return pixels.max()
    return marked.topk(math.ceil(len(marked) * _FOUND_PERCENT / 100), sorted=False).values.min()


class _HistogramAUROC(Metric):
    default_fields = ("anomaly_map", "gt_mask")
    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * _BINS, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, maps: Tensor, masks: Tensor) -> None:
        bins = (maps.flatten() * _BINS).int().clamp_(0, _BINS - 1).add_(masks.flatten(), alpha=_BINS)
        self.counts += bins.bincount(minlength=2 * _BINS)

    def compute(self) -> Tensor:
        return _auroc_of_counts(*self.counts.chunk(2))


class PooledAUROC(AnomalibMetric, _PooledAUROC):
    """Frame AUROC of the scores as a live system gives them."""


class RegularityAUROC(AnomalibMetric, _RegularityAUROC):
    """The paper's frame AUROC: each video's raw scores are rescaled to [0, 1] first."""


class ScoreGap(AnomalibMetric, _ScoreGap):
    """The mean regularity of normal frames minus that of anomalous ones."""


class MacroAUROC(AnomalibMetric, _MacroAUROC):
    """The mean of each video's own frame AUROC."""


class LocalisationAUROC(AnomalibMetric, _LocalisationAUROC):
    """UCSD's criterion: a frame is found when 40% of its marked pixels are flagged; in a normal one, any pixel errs."""


class PixelAUROC(AnomalibMetric, _HistogramAUROC):
    """Pixel AUROC of maps in [0, 1], from a histogram of 65,536 bins for each class."""


def default_evaluator() -> Evaluator:
    """Return the test metrics. Each is left out when the labels that it needs are."""
    metrics: dict[str, AnomalibMetric] = {
        "image_AUROC": PooledAUROC(strict=False),
        "regularity_AUROC": RegularityAUROC(strict=False),
        "macro_AUROC": MacroAUROC(strict=False),
        "score_gap": ScoreGap(strict=False),
        "image_F1Score": F1Score(fields=["pred_label", "gt_label"], strict=False),
        "pixel_AUROC": PixelAUROC(strict=False),
        "localisation_AUROC": LocalisationAUROC(strict=False),
    }
    for name, metric in metrics.items():
        metric.name = name
    return Evaluator(test_metrics=list(metrics.values()), compute_on_cpu=False)
