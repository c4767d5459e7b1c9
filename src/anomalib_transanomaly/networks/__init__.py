"""The paper's layers. They depend on torch and einops alone."""

from .discriminator import PatchDiscriminator
from .generator import Generator, State
from .precision import full_precision
from .resize import Resize

__all__ = ["Generator", "PatchDiscriminator", "Resize", "State", "full_precision"]
