"""The generator, the discriminator and optical flow. They depend on torch alone."""

from .discriminator import PatchDiscriminator
from .flow import OpticalFlow
from .generator import Encoding, Generator

__all__ = ["Encoding", "Generator", "OpticalFlow", "PatchDiscriminator"]
