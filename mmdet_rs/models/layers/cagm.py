"""MwdpNet's channel attention guidance module."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from .pyramid import channel_mlp, check_counts, check_levels, spatial_mean


@MODELS.register_module()
class CAGM(nn.Module):
    """Adds to a map a copy of itself, gated by position from a low-level map and then by channel.

    With no low-level map it guides itself, which makes it a ResNet plugin.

    Args:
        in_channels: The channels of the gated map, and of the output.
        reduction: How much narrower the channel attention's hidden layer is than its input.
    """

    _abbr_ = "cagm"

    def __init__(self, in_channels: int, reduction: int = 16) -> None:
        super().__init__()
        check_counts(in_channels=in_channels, reduction=reduction)
        self.in_channels = in_channels
        self.spatial = nn.Linear(2, 1)  # A 1×1 convolution over the mean and the maximum of the channels.
        self.channel = channel_mlp(in_channels, reduction)

    def forward(self, high: Tensor, low: Tensor | None = None) -> Tensor:
        """``high`` is ``(N, in_channels, H, W)``; ``low`` has the same size and any number of channels."""
        check_levels([high], [self.in_channels], "CAGM's in_channels")
        guide = (high if low is None else low).permute(0, 2, 3, 1)
        cues = torch.stack([guide.mean(3), guide.max(3).values], 3)
        gated = high * self.spatial(cues).sigmoid().permute(0, 3, 1, 2)
        weights = (self.channel(spatial_mean(gated)) + self.channel(_spatial_max(gated))).sigmoid()
        return high + gated * weights[:, :, None, None]


def _spatial_max(x: Tensor) -> Tensor:
    """``(N, C)``. On a CPU, pooling is many times faster than ``amax``, but it exports only for a fixed size."""
    if x.device.type == "cpu" and not torch.onnx.is_in_onnx_export():
        return F.adaptive_max_pool2d(x, 1).flatten(1)
    return x.amax((2, 3))
