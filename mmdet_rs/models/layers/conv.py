"""YOLOv7's convolution blocks."""

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...ops import batch_norm_act, plain_conv
from .deform import FastDCNv2

NORM = {"type": "BN", "eps": 0.001, "momentum": 0.03}


class FastConvModule(ConvModule):
    """mmcv's ``ConvModule``, on our faster kernels when it trains on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if (
            not (self.training and self.with_norm)
            or self.order != ("conv", "norm", "act")
            or self.with_explicit_padding
        ):
            return super().forward(x)
        return batch_norm_act(plain_conv(x, self.conv), self.norm, self.activate if self.with_activation else None)


class Conv(FastConvModule):
    """Convolution, batch normalisation and activation.

    A deformable block adds its input to its output where their shapes agree.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        act: str | None = "SiLU",
        deformable: bool = False,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=(kernel_size - stride + 1) // 2,
            conv_cfg={"type": FastDCNv2 if deformable else nn.Conv2d},
            norm_cfg=NORM,
            act_cfg={"type": act} if act else None,
            inplace=act == "ReLU",
        )
        self.residual = deformable and stride == 1 and in_channels == out_channels

    def init_weights(self) -> None:
        """Keep PyTorch's initialisation, for which YOLOv7's learning rates are set."""

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + y if self.residual else y


class RepConv(nn.Module):
    """Parallel 3×3 and 1×1 convolutions that fold into one."""

    def __init__(self, in_channels: int, out_channels: int, act: str = "SiLU") -> None:
        super().__init__()
        self.wide = Conv(in_channels, out_channels, 3, act=act)
        self.point: Conv | None = Conv(in_channels, out_channels, 1, act=None)

    def forward(self, x: Tensor) -> Tensor:
        if self.point is None:
            return self.wide(x)
        wide = plain_conv(x, self.wide.conv) if self.training else self.wide.conv(x)
        return self.wide.activate(batch_norm_act(wide, self.wide.norm) + self.point(x))

    @torch.no_grad()
    def fold(self) -> None:
        if self.point is not None:
            fold_norm(self.wide)
            fold_norm(self.point)
            self.wide.conv.weight[:, :, 1:2, 1:2] += self.point.conv.weight
            self.wide.conv.bias += self.point.conv.bias
            self.point = None


def fold_norm(block: ConvModule) -> None:
    """Move a block's batch normalisation into the weights of its convolution."""
    if isinstance(block.norm, nn.modules.batchnorm._BatchNorm) and block.order[:2] == ("conv", "norm"):
        block.conv = fuse_conv_bn_eval(block.conv, block.norm, transpose=bool(block.transposed))
        delattr(block, block.norm_name)
        block.with_norm, block.norm_name = False, None
