"""What the Triton kernels are compiled for: a layer's geometry, and the tiles that suit it."""

import math
from dataclasses import dataclass
from functools import cache

from ..spec import Spec


@dataclass(frozen=True)
class Geometry:
    """Sizes of images are left out, so that new ones cost no compilation."""

    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    deform_groups: int
    logits: bool
    channels: int
    outputs: int
    group_channels: int
    group_outputs: int
    part_channels: int
    segment: int


@dataclass(frozen=True)
class Tiling:
    """The sides of a tile, and the precision of float32 products."""

    rows: int
    channels: int
    outputs: int
    precision: str


@cache
def plan(spec: Spec, channels: int, outputs: int, element_size: int, tf32: bool) -> tuple[Geometry, Tiling]:
    group_channels, part_channels = channels // spec.groups, channels // spec.deform_groups
    segment, group_outputs = math.gcd(group_channels, part_channels), outputs // spec.groups
    widths = channels, outputs, group_channels, group_outputs, part_channels, segment

    def side(count: int, most_bytes: int) -> int:
        return min(max(1 << (count - 1).bit_length(), 16), most_bytes // element_size)  # tl.dot takes nothing under 16

    tiling = Tiling(64, side(segment, 64), side(group_outputs, 256), "tf32" if tf32 else "ieee")
    return Geometry(*spec.numbers(), *widths), tiling  # type: ignore[arg-type,call-arg]
