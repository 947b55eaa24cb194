"""DCN-YOLO's neck."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers.conv import Conv, RepConv
from ..layers.elan import ELAN, SPPCSPC, downsample
from ..layers.simam import SimAM


@MODELS.register_module()
class SPAN(BaseModule):
    """YOLOv7's path-aggregation neck over any number of levels, with SimAM on the lateral connections.

    Args:
        in_channels: Channels of each input map, finest first. Each map has twice the stride of the one before.
        widths: Channels inside the neck at each level; by default YOLOv7-L's, which end in 512.
        out_channels: Channels of every output, or of each; by default twice ``widths``.
        num_outs: With more outputs than inputs, the rest are subsampled from the last, as in mmdet's FPN.
        depth: Length of each ELAN's chain.
        deformable_levels: Levels, counted from 0, whose ELAN and MP blocks are deformable; None for all.
        simam: Whether to apply SimAM.
        light: The form for a CPU: full-width chains, plain down-sampling and plain 3×3 output convolutions.
        thin_finest: Make the finest output by one 1×1 convolution, of its input and the level above, and leave
            it out of both paths.
        act: The activation's registered name.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        widths: Sequence[int] | None = None,
        out_channels: int | Sequence[int] | None = None,
        num_outs: int | None = None,
        depth: int = 4,
        deformable_levels: Sequence[int] | None = None,
        simam: bool = True,
        light: bool = False,
        thin_finest: bool = False,
        act: str = "SiLU",
        init_cfg: dict | list | None = None,
    ) -> None:
        super().__init__(init_cfg)
        levels = len(in_channels)
        widths = widths or [512 >> level for level in reversed(range(levels))]
        outs = [out_channels] * levels if isinstance(out_channels, int) else out_channels or [2 * w for w in widths]
        deformable = range(levels) if deformable_levels is None else deformable_levels
        for option, values in ("widths", widths), ("out_channels", outs):
            if len(values) != levels:
                raise ValueError(f"{option} has {len(values)} entries, but in_channels has {levels}")
        if not set(deformable) <= set(range(levels)):
            raise ValueError(f"deformable_levels must be chosen from 0 to {levels - 1}, not {deformable_levels}")
        self.in_channels, self.num_outs = list(in_channels), num_outs or levels
        if self.num_outs < levels:
            raise ValueError(f"num_outs must be at least the {levels} levels of in_channels, not {num_outs}")
        self.out_channels = [*outs, *[outs[-1]] * (self.num_outs - levels)]

        def elan(channels: int, level: int) -> ELAN:
            width = widths[level]
            return ELAN(channels, width // 2 if light else width, width, depth, not light, level in deformable, act)

        self.pool = SPPCSPC(in_channels[-1], widths[-1], light, act)
        self.lateral, self.reduce, self.top_down, self.down, self.bottom_up = (nn.ModuleList() for _ in range(5))
        self.first = int(thin_finest)
        for level, (fine, coarse) in enumerate(pairwise(widths[self.first :]), self.first):
            attention = SimAM() if simam else nn.Identity()
            self.lateral.append(nn.Sequential(Conv(in_channels[level], fine, act=act), attention))
            self.reduce.append(Conv(coarse, fine, act=act))
            self.top_down.append(elan(2 * fine, level))
            halved = fine if light else 2 * fine
            self.down.append(downsample(fine, halved, light, level + 1 in deformable and not light, act))
            self.bottom_up.append(elan(halved + coarse, level + 1))
        self.outputs = nn.ModuleList(
            Conv(width, out, 3, act=act) if light else RepConv(width, out, act)
            for width, out in zip(widths[self.first :], outs[self.first :])
        )
        if thin_finest:
            self.thin_reduce = Conv(outs[1], widths[0], act=act)
            self.thin_join = Conv(in_channels[0] + widths[0], outs[0], act=act)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        channels = [int(x.shape[1]) for x in inputs]
        if channels != self.in_channels:
            raise ValueError(f"SPAN has in_channels={self.in_channels}, but its inputs have {channels}")
        maps = [*inputs[self.first : -1], self.pool(inputs[-1])]
        for level in reversed(range(len(maps) - 1)):
            above = F.interpolate(self.reduce[level](maps[level + 1]), size=maps[level].shape[2:])
            maps[level] = self.top_down[level](torch.cat([self.lateral[level](maps[level]), above], 1))
        for level, (down, block) in enumerate(zip(self.down, self.bottom_up)):
            maps[level + 1] = block(torch.cat([down(maps[level]), maps[level + 1]], 1))
        outputs = [conv(x) for conv, x in zip(self.outputs, maps)]
        if self.first:
            # Nearest enlargement would tell four cells the same offset to an object's centre.
            above = F.interpolate(self.thin_reduce(outputs[0]), size=inputs[0].shape[2:], mode="bilinear")
            outputs.insert(0, self.thin_join(torch.cat([inputs[0], above], 1)))
        while len(outputs) < self.num_outs:
            outputs.append(F.max_pool2d(outputs[-1], 1, 2))
        return tuple(outputs)
