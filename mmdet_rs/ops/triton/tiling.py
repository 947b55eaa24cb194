"""What the Triton kernels are compiled for: a layer's geometry, and the tiles that suit it."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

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
    """The sides of a tile, how many tiles are loaded ahead, and the precision of float32 products."""

    rows: int
    channels: int
    outputs: int
    stages: int
    precision: str


class Plan(NamedTuple):
    """A geometry, and each kernel's tiling."""

    geometry: Geometry
    forward: Tiling
    input_gradients: Tiling
    weight_gradient: Tiling


@cache
def plan(spec: Spec, channels: int, outputs: int, element_size: int, tf32: bool) -> Plan:
    """The tiles were timed on an H100, and fit the 99 KB of shared memory that smaller GPUs give a block."""
    group_channels, part_channels = channels // spec.groups, channels // spec.deform_groups
    segment, group_outputs = math.gcd(group_channels, part_channels), outputs // spec.groups
    widths = channels, outputs, group_channels, group_outputs, part_channels, segment

    def side(count: int, most_bytes: int) -> int:
        return min(max(1 << (count - 1).bit_length(), 16), most_bytes // element_size)  # tl.dot takes nothing under 16

    def tiling(channel_bytes: int, output_bytes: int, stages: int) -> Tiling:
        precision = "tf32" if tf32 else "ieee"
        return Tiling(64, side(segment, channel_bytes), side(group_outputs, output_bytes), stages, precision)

    geometry = Geometry(*spec.numbers(), *widths)  # type: ignore[arg-type,call-arg]
    # Loading ahead sends the gathered pixels through shared memory, which only a wide product repays.
    return Plan(geometry, tiling(64, 512, 3 if group_outputs > 64 else 1), tiling(64, 256, 3), tiling(128, 256, 1))
