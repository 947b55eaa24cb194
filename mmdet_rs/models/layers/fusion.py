"""MwdpNet's multi-level weighted fusion."""

from collections.abc import Sequence

import torch
from mmcv.cnn import build_norm_layer
from mmdet.registry import MODELS
from torch import Tensor, nn

from .pyramid import BN, CBR, channel_mlp, check_counts, check_levels, check_widths, enlarge, spatial_mean


@MODELS.register_module()
class WeightedFusion(nn.Module):
    """Replaces the finest map of a pyramid with a fusion of all its maps, each channel weighted by attention.

    The other maps pass through, so it can stand before any neck.

    Args:
        in_channels: The channels of each map, finest first.
        out_channels: The channels of the fused map.
        mid_channels: What each coarser map is reduced to; by default, the channels of the finest.
        reduction: How much narrower the attention's hidden layer is than its input.
        norm_cfg: BN by default.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        mid_channels: int | None = None,
        reduction: int = 16,
        norm_cfg: dict | None = None,
    ) -> None:
        super().__init__()
        check_widths("in_channels", in_channels)
        finest, *coarser = in_channels
        mid_channels = finest if mid_channels is None else mid_channels
        check_counts(out_channels=out_channels, mid_channels=mid_channels, reduction=reduction)
        self.in_channels, self.out_channels = list(in_channels), [out_channels, *coarser]
        self.widths = [finest] + [mid_channels] * len(coarser)
        first = nn.Sequential(build_norm_layer(norm_cfg or BN, finest)[1], nn.ReLU(inplace=True))
        self.branches = nn.ModuleList([first, *(CBR(channels, mid_channels, 1, norm_cfg) for channels in coarser)])
        self.attention = channel_mlp(sum(self.widths), reduction)
        self.mix = CBR(sum(self.widths), out_channels, 1, norm_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        check_levels(inputs, self.in_channels, "WeightedFusion's in_channels")
        maps = [branch(x) for branch, x in zip(self.branches, inputs)]
        # Enlarging by a whole factor keeps a channel's mean and commutes with its weight, so both come before it.
        weights = self.attention(torch.cat([spatial_mean(x) for x in maps], 1)).sigmoid()
        finest, *coarser = (x * w[:, :, None, None] for x, w in zip(maps, weights.split(self.widths, 1)))
        fused = torch.cat([finest, *(enlarge(x, finest) for x in coarser)], 1)
        return self.mix(fused), *inputs[1:]
