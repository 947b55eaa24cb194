"""What MwdpNet's parts share: moving between pyramid levels, and small building blocks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .conv import FastConvModule

BN = {"type": "BN"}


class CBR(FastConvModule):
    """A bias-free convolution padded by half its kernel, a norm (BN unless given) and ReLU, leaky if ``slope``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        norm_cfg: dict | None = None,
        stride: int = 1,
        slope: float = 0.0,
    ) -> None:
        act_cfg = {"type": "LeakyReLU", "negative_slope": slope} if slope else {"type": "ReLU"}
        super().__init__(
            in_channels, out_channels, kernel_size, stride, kernel_size // 2, norm_cfg=norm_cfg or BN, act_cfg=act_cfg
        )

    def init_weights(self) -> None:
        """Keep PyTorch's initialisation, as DCN-YOLO does, so that one learning rate suits both."""


def channel_mlp(channels: int, reduction: int) -> nn.Sequential:
    """The bottleneck of channel attention, for ``(..., channels)``."""
    hidden = max(channels // reduction, 1)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))


def spatial_mean(x: Tensor) -> Tensor:
    """``(N, C)``. Taken in NHWC order, so that its gradient is channels-last and adds up without a transpose."""
    return x.permute(0, 2, 3, 1).mean((1, 2))


def enlarge(x: Tensor, like: Tensor) -> Tensor:
    """``x`` at the height and width of ``like``, bilinearly."""
    return F.interpolate(x, size=like.shape[2:], mode="bilinear", align_corners=False)


def halve(x: Tensor, like: Tensor) -> Tensor:
    """``x`` averaged down to the next level, ``like``, whichever way the backbone rounds odd sides."""
    return F.avg_pool2d(x, 2, ceil_mode=True)[..., : like.shape[2], : like.shape[3]]


def top_down(levels: Sequence[Tensor]) -> list[Tensor]:
    """Each level, finest first, plus the enlarged result of the next coarser one."""
    merged = [levels[-1]]
    for level in reversed(levels[:-1]):
        merged.insert(0, level + enlarge(merged[0], level))
    return merged


def check_counts(**options: object) -> None:
    """Refuse, by its name, any option that is not a positive whole number."""
    for name, value in options.items():
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"{name} must be one positive whole number, not {value!r}")


def check_widths(name: str, widths: object) -> None:
    """Refuse an option that is not a list of channel counts."""
    if not isinstance(widths, list | tuple) or not widths or not all(isinstance(n, int) and n > 0 for n in widths):
        raise ValueError(f"{name} must list the channels of each map, not {widths!r}")


def check_levels(inputs: Sequence[Tensor], channels: Sequence[int], option: str) -> None:
    """Refuse maps that are not what ``option`` announced. In another's detector, this is the first chance to tell."""
    if not torch.jit.is_tracing() and (found := [x.shape[1] for x in inputs]) != list(channels):
        raise ValueError(f"{option} announces maps of {list(channels)} channels, but they have {found}")
