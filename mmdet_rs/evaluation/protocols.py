"""The rules of each way of scoring."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from ..common.errors import UserError


class Band(NamedTuple):
    """Objects whose side, the square root of their area, is ``low`` to ``high`` pixels, both ends included."""

    name: str
    low: float
    high: float

    @property
    def title(self) -> str:
        if self.high == inf:
            return f"over {self.low} px"
        return f"{self.low}–{self.high} px" if self.low else f"under {self.high} px"


@dataclass(frozen=True)
class Protocol:
    """How detections are matched and how precision is averaged.

    Attributes:
        thresholds: The IoUs that AP is averaged over; the first is 0.5.
        recalls: Where precision is sampled; None for the whole area under the curve.
        cap: The most detections scored for one class in one image; None for all.
        voc: Whether to follow PASCAL VOC, as the DOTA kit does: a detection may claim only the object that it
            overlaps most, IoU must exceed the threshold, and horizontal boxes include their last row and column.
        skips_difficult: Whether objects marked difficult are neither missed nor found.
        stated_areas: Whether an area given in the label file decides an object's band.
    """

    name: str
    thresholds: tuple[float, ...]
    recalls: tuple[float, ...] | None
    bands: tuple[Band, ...]
    cap: int | None = None
    voc: bool = False
    skips_difficult: bool = True
    stated_areas: bool = False

    def __str__(self) -> str:
        first, last = self.thresholds[0], self.thresholds[-1]
        points = len(self.recalls) if self.recalls else "all"
        cap = f"at most {self.cap} detections an image and class" if self.cap else "no cap on detections"
        return f"{points}-point AP at IoU {first:g}{f' to {last:g}' if last > first else ''}, {cap}"


# Built by the same NumPy calls as the references, because the last bit decides ties: DOTA's 0.3 is 0.30000000000000004.
_COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10).tolist())
COCO_RECALLS = tuple(np.linspace(0, 1, 101).tolist())
_VOC_RECALLS = tuple(np.arange(0, 1.1, 0.1).tolist())

_COCO_BANDS = Band("small", 0, 32), Band("medium", 32, 96), Band("large", 96, inf)
_TINY_BANDS = (*(Band(f"{a}_{b}", a, b) for a, b in ((2, 8), (8, 16), (16, 32), (32, 64))), Band("64_up", 64, inf))

PROTOCOLS = {
    "tiny": Protocol("tiny", _COCO_IOUS, COCO_RECALLS, _TINY_BANDS),
    "coco": Protocol("coco", _COCO_IOUS, COCO_RECALLS, _COCO_BANDS, cap=100, skips_difficult=False, stated_areas=True),
    "dota": Protocol("dota", (0.5,), _VOC_RECALLS, _TINY_BANDS, voc=True),
}


def find_protocol(protocol: str | Protocol, all_points: bool = False) -> Protocol:
    """A protocol by name; ``all_points`` integrates the whole curve instead of sampling it."""
    if isinstance(protocol, str):
        if protocol.lower() not in PROTOCOLS:
            raise UserError(f"there is no protocol {protocol!r}; choose one of {', '.join(PROTOCOLS)}")
        protocol = PROTOCOLS[protocol.lower()]
    return replace(protocol, recalls=None) if all_points else protocol
