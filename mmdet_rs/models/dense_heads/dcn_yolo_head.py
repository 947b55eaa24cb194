"""DCN-YOLO's head."""

import math
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from .base import DenseHead


class ImplicitConv(nn.Conv2d):
    """A 1×1 convolution with YOLOR's learned vectors: one added before it, one multiplied after it."""

    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)
        self.shift = nn.Parameter(torch.randn(in_channels) * 0.02)
        self.gain = nn.Parameter(1 + torch.randn(out_channels) * 0.02)

    def _folded(self) -> tuple[Tensor, Tensor]:
        bias = (self.weight[:, :, 0, 0] * self.shift).sum(1) + self.bias
        return self.weight * self.gain[:, None, None, None], bias * self.gain

    def forward(self, x: Tensor) -> Tensor:
        # Applying the vectors to the weights gives the same result as applying them to the maps, for less.
        return F.conv2d(x, *self._folded())

    def plain(self) -> nn.Conv2d:
        conv = nn.Conv2d(self.in_channels, self.out_channels, 1)
        conv.weight, conv.bias = (nn.Parameter(part.detach()) for part in self._folded())
        return conv


@MODELS.register_module()
class DCNYOLOHead(DenseHead):
    """One 1×1 convolution a level. By default it is the paper's: YOLOv7's coding, assignment and losses, with NGWD.

    Args:
        in_channels: Channels of every level, or of each.
        prior_generator: By default, three anchors at each of strides 4, 8, 16 and 32.

    The other arguments are those of :class:`DenseHead`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int | Sequence[int],
        oriented: bool = False,
        prior_generator: dict | None = None,
        objective: dict | None = None,
        delta_stds: Sequence[float] | None = None,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        init_cfg: dict | list | None = None,
    ) -> None:
        prior_generator = prior_generator or {"type": "KMeansAnchorGenerator", "strides": [4, 8, 16, 32]}
        objective = objective or {"type": "YOLOv7Objective", "loss_bbox": {"type": "NGWDLoss"}}
        super().__init__(num_classes, oriented, prior_generator, objective, delta_stds, test_cfg, init_cfg)
        self.in_channels = [in_channels] * len(self.strides) if isinstance(in_channels, int) else list(in_channels)
        if len(self.in_channels) != len(self.strides):
            raise ValueError(f"in_channels has {len(self.in_channels)} levels, but strides has {len(self.strides)}")
        convs = [ImplicitConv(width, self.num_anchors * self.channels) for width in self.in_channels]
        self.convs = nn.ModuleList(convs)
        for conv, stride in zip(convs, self.strides):
            bias, objects_a_cell = conv.bias.data.view(self.num_anchors, -1), 8 / (640 / stride) ** 2
            if self.objective.confidence:
                bias[:, self.coder.channels] += math.log(objects_a_cell)
                bias[:, -num_classes:] += math.log(0.6 / (num_classes - 0.99))
            else:
                conv.weight.data *= 0.1
                bias[:, -num_classes:] += math.log(objects_a_cell / num_classes)

    def forward(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(conv(level) for conv, level in zip(self.convs, x, strict=True))

    def fold(self) -> None:
        self.convs = nn.ModuleList(conv.plain() if isinstance(conv, ImplicitConv) else conv for conv in self.convs)

    def _layout(self, box: list, classes: list) -> dict[str, list]:
        names = [(anchor, name) for anchor in range(self.num_anchors) for name in box + classes]
        return {f"convs.{level}": names for level in range(len(self.convs))}
