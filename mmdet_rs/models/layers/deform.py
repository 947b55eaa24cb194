"""The deformable convolution layer."""

import math
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.registry import MODELS as ROOT_MODELS
from torch import Tensor, nn

from ...ops import deform_conv2d_packed
from ...ops.dispatch import check_backend
from ...ops.spec import check_groups, pair


@ROOT_MODELS.register_module()  # where mmcv's layers are, so that it is found under any scope
@MODELS.register_module()
class FastDCNv2(nn.Module):
    """A modulated deformable convolution that predicts its own offsets and masks.

    It has the arguments and parameters of mmcv's ``DCNv2``, so it serves as a ``dcn`` or ``conv_cfg`` type and
    loads that layer's weights. ``backend`` is passed to ``mmdet_rs.ops.deform_conv2d``.
    """

    _version = 2  # mmcv's layer renames the keys of checkpoints that state an older version

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_backend(backend)
        check_groups(in_channels, out_channels, groups, deform_groups)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = pair(kernel_size, "kernel_size"), pair(stride, "stride")
        self.padding, self.dilation = pair(padding, "padding", least=0), pair(dilation, "dilation")
        self.groups, self.deform_groups, self.backend = groups, deform_groups, backend
        self.transposed, self.output_padding = False, (0, 0)  # ConvModule reads these

        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        field_channels = 3 * deform_groups * math.prod(self.kernel_size)
        self.conv_offset = nn.Conv2d(
            in_channels, field_channels, self.kernel_size, self.stride, self.padding, self.dilation
        )
        self.init_weights()

    def init_weights(self) -> None:
        """Start as a plain convolution: no offsets, and every mask at one half."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)
        for parameter in (self.bias, self.conv_offset.weight, self.conv_offset.bias):
            if parameter is not None:
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups, self.deform_groups
        return deform_conv2d_packed(x, self.conv_offset(x), self.weight, self.bias, *settings, self.backend)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "groups", "deform_groups", "backend"
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"
