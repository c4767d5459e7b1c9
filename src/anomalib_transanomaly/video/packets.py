"""A live source's video as it arrived, which is far smaller to keep than its frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, cast

import av
from av.video.reformatter import VideoReformatter

from .decoding import as_shown
from .frame import Image

_TICK_S = 1e-6


@dataclass(frozen=True, eq=False)
class Codec:
    """What it takes to decode one connection's packets after it has closed."""

    name: str
    extradata: bytes | None
    pixel_aspect: float
    rate: float


class Packet(NamedTuple):
    """One encoded frame. It arrived at a time of ``time.monotonic``, and is shown at one of its own connection's."""

    codec: Codec
    data: bytes
    is_key: bool
    arrival_s: float
    shown_s: float | None


Tap = Callable[[Packet], None]


def decoded(packets: Iterable[Packet]) -> Iterator[tuple[float, Image]]:
    """Yield the pictures of any number of connections, spaced by their stamps, on the clock of their arrival."""
    for codec, group in groupby(packets, lambda packet: packet.codec):
        run, reformatter = list(group), VideoReformatter()
        # A packet can arrive late but never early.
        offset_s = min((each.arrival_s - each.shown_s for each in run if each.shown_s is not None), default=0)
        context = cast("av.VideoCodecContext", av.CodecContext.create(codec.name, "r"))
        context.extradata, context.thread_count = codec.extradata, 1
        for packet in [*(_stamped(each, offset_s) for each in run), None]:
            with suppress(av.InvalidDataError):
                for picture in context.decode(packet):
                    yield (picture.pts or 0) * _TICK_S, as_shown(picture, codec.pixel_aspect, reformatter)


def _stamped(packet: Packet, offset_s: float) -> av.Packet:
    stamped = av.Packet(len(packet.data))
    stamped.update(packet.data)
    stamped.pts = round((packet.arrival_s if packet.shown_s is None else packet.shown_s + offset_s) / _TICK_S)
    return stamped
