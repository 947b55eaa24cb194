"""MwdpNet's backbone: Darknet-53 with grouped residual blocks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.pyramid import CBR, check_counts, check_widths
from .base import StagedBackbone

Unit = partial(CBR, slope=0.1)


class GroupedBlock(nn.Module):
    """A residual block whose channels split into groups, each convolved together with the group before it."""

    def __init__(self, channels: int, groups: int, norm_cfg: dict | None) -> None:
        super().__init__()
        self.width = channels // groups
        self.enter = Unit(channels, channels, 1, norm_cfg)
        self.chain = nn.ModuleList(Unit(self.width, self.width, 3, norm_cfg) for _ in range(groups - 1))
        self.leave = Unit(channels, channels, 1, norm_cfg)

    def forward(self, x: Tensor) -> Tensor:
        first, *rest = self.enter(x).split(self.width, 1)
        outputs = [first]
        for conv, group in zip(self.chain, rest):
            outputs.append(conv(group + outputs[-1]))
        return x + self.leave(torch.cat(outputs, 1))


@MODELS.register_module()
class SDarknet53(StagedBackbone):
    """S-Darknet53, with maps at strides 4, 8, 16 and 32. The defaults are the published network.

    Args:
        in_channels: The bands of the image.
        stem_channels: The width of the convolution at full resolution; 0 leaves it out.
        widths: The channels at strides 2, 4, 8, 16 and 32.
        depths: The blocks at each of those strides.
        groups: How many groups a block splits into.
        norm_cfg: BN by default.
        options: ``out_indices``, ``frozen_stages``, ``norm_eval`` and ``init_cfg``; see ``StagedBackbone``.
            Everything before stride 4 counts as the stem.
    """

    def __init__(
        self,
        in_channels: int = 3,
        stem_channels: int = 32,
        widths: Sequence[int] = (64, 128, 256, 512, 1024),
        depths: Sequence[int] = (1, 2, 8, 8, 4),
        groups: int = 4,
        norm_cfg: dict | None = None,
        **options: Any,
    ) -> None:
        check_counts(in_channels=in_channels, stem_channels=stem_channels or 1, groups=groups)
        check_widths("widths", widths)
        if len(widths) != 5 or len(depths) != 5 or min(depths) < 0:
            raise ValueError(f"widths and depths each take five counts, for strides 2 to 32, not {widths} and {depths}")
        if groups < 2 or any(width % groups for width in widths):
            raise ValueError(f"groups must be 2 or more and divide all widths, not {groups} with {widths}")
        stem = [Unit(in_channels, stem_channels, 3, norm_cfg)] if stem_channels else []
        first, *stages = (
            nn.Sequential(
                Unit(before, width, 3, norm_cfg, stride=2),
                *(GroupedBlock(width, groups, norm_cfg) for _ in range(depth)),
            )
            for before, width, depth in zip([stem_channels or in_channels, *widths], widths, depths)
        )
        super().__init__(nn.Sequential(*stem, *first), stages, **options)
        self.in_channels, self.out_channels = in_channels, [widths[1 + index] for index in self.out_indices]
