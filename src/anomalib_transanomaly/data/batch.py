"""A batch of clips with the fields that TransAnomaly adds to anomalib's."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from anomalib.data import VideoBatch, VideoItem
from torch import Tensor


@dataclass
class ClipBatch(VideoBatch):
    """Lightning moves a batch's declared fields between devices, and nothing else.

    Attributes:
        spacing: The time that each clip spans, over the time that the model learnt; None if they are the same.
        psnr: Of each clip's last frame against its prediction.
        raw_score: In dB, before the threshold is applied.
        prediction: The predicted frames.
    """

    if TYPE_CHECKING:  # anomalib's types allow None for the one field that every batch has
        image: Tensor

    spacing: Tensor | None = None
    psnr: Tensor | None = None
    raw_score: Tensor | None = None
    prediction: Tensor | None = None

    @classmethod
    def of(cls, batch: VideoBatch) -> "ClipBatch":
        """Return any batch of clips as one of these."""
        return batch if isinstance(batch, cls) else cls(**_stock_fields(batch))

    @property
    def items(self) -> list[VideoItem]:
        """Each clip, with anomalib's fields."""
        return VideoBatch(**_stock_fields(self)).items


def _stock_fields(batch: VideoBatch) -> dict[str, Any]:
    return {field.name: getattr(batch, field.name, None) for field in fields(VideoBatch)}


def spacing_field(spacings: Tensor) -> Tensor | None:
    """Return the ``spacing`` of a batch whose clips have these spacings."""
    return None if (spacings == 1).all() else spacings
