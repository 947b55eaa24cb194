"""The aggregation, down-sampling and pooling blocks of DCN-YOLO."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conv import Conv


class ELAN(nn.Module):
    """Two 1×1 branches, one running through a chain of 3×3 convolutions, joined by a 1×1 convolution.

    Args:
        width: Channels of each branch.
        depth: Length of the chain.
        halved: ELAN-H, the neck's form: the chain has half the width and all of its outputs are joined.
            Otherwise every second output is.
        deformable: Make every second convolution of the chain deformable (D-ELAN).
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        out_channels: int,
        depth: int = 4,
        halved: bool = False,
        deformable: bool = False,
        act: str = "SiLU",
    ) -> None:
        super().__init__()
        inner = width // 2 if halved else width
        self.width, self.step = width, 1 if halved else 2
        self.branches = Conv(in_channels, 2 * width, act=act)
        self.chain = nn.ModuleList(
            Conv(inner if i else width, inner, 3, act=act, deformable=deformable and i % 2 == 1) for i in range(depth)
        )
        self.join = Conv(2 * width + depth // self.step * inner, out_channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.branches(x).split(self.width, 1))
        x = parts[0]
        for index, conv in enumerate(self.chain, 1):
            x = conv(x)
            if index % self.step == 0:
                parts.append(x)
        return self.join(torch.cat(parts, 1))


class MP(nn.Module):
    """Halves the map by a strided convolution (deformable in D-MP) beside a max-pool."""

    def __init__(self, in_channels: int, out_channels: int, deformable: bool = False, act: str = "SiLU") -> None:
        super().__init__()
        half = out_channels // 2
        self.strided = nn.Sequential(Conv(in_channels, half, act=act), Conv(half, half, 3, 2, act, deformable))
        self.pooled = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), Conv(in_channels, half, act=act))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.strided(x), self.pooled(x)], 1)


def downsample(in_channels: int, out_channels: int, light: bool, deformable: bool, act: str) -> nn.Module:
    """MP, or with ``light`` one strided convolution, which reads the large map only once."""
    if light:
        return Conv(in_channels, out_channels, 3, 2, act, deformable)
    return MP(in_channels, out_channels, deformable, act)


class SPPCSPC(nn.Module):
    """Spatial pyramid pooling (5, 9 and 13 cells) beside a shortcut. ``light`` drops the convolutions around it."""

    def __init__(self, in_channels: int, width: int, light: bool = False, act: str = "SiLU") -> None:
        super().__init__()
        before, after = [Conv(in_channels, width, act=act)], [Conv(4 * width, width, act=act)]
        if not light:
            before += [Conv(width, width, 3, act=act), Conv(width, width, act=act)]
            after += [Conv(width, width, 3, act=act)]
        self.before, self.after = nn.Sequential(*before), nn.Sequential(*after)
        self.side = Conv(in_channels, width, act=act)
        self.join = Conv(2 * width, width, act=act)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.before(x)]
        for _ in range(3):  # Pools of 5 in a row equal pools of 9 and 13.
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        return self.join(torch.cat([self.after(torch.cat(pooled, 1)), self.side(x)], 1))
