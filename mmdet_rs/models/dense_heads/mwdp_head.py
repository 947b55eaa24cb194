"""MwdpNet's head."""

import math
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.model import normal_init
from torch import Tensor, nn

from ..layers.conv import FastConvModule
from ..layers.pyramid import check_counts, check_levels
from .base import DenseHead


@MODELS.register_module()
class MwdpHead(DenseHead):
    """A class tower and a box tower that all levels share, as in ATSS, with one square anchor of four cells.

    Args:
        in_channels: Channels of every level.
        feat_channels: Width of the towers.
        stacked_convs: Convolutions in each tower.
        shared_tower: Use one tower for classes and boxes, at half the cost.
        pred_kernel_size: The side of the last convolutions' kernels.
        num_groups: Groups of the towers' normalisation.

    The other arguments are those of :class:`DenseHead`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        feat_channels: int = 128,
        stacked_convs: int = 4,
        strides: Sequence[int] = (4, 8, 16, 32),
        oriented: bool = False,
        shared_tower: bool = False,
        pred_kernel_size: int = 3,
        num_groups: int = 32,
        objective: dict | None = None,
        delta_stds: Sequence[float] = (0.1, 0.2),
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        init_cfg: dict | list | None = None,
    ) -> None:
        anchors = {"type": "KMeansAnchorGenerator", "strides": strides, "num_anchors": 1, "fit": False}
        objective = objective or {"type": "ATSSObjective"}
        super().__init__(num_classes, oriented, anchors, objective, delta_stds, test_cfg, init_cfg)
        check_counts(
            in_channels=in_channels, feat_channels=feat_channels, stacked_convs=stacked_convs, num_groups=num_groups
        )
        if pred_kernel_size % 2 == 0:
            raise ValueError(f"pred_kernel_size must be odd, not {pred_kernel_size}")
        if feat_channels % num_groups:
            raise ValueError(f"feat_channels={feat_channels} must be a multiple of num_groups={num_groups}")
        self.in_channels = [in_channels] * len(strides)
        widths = [in_channels, *[feat_channels] * stacked_convs]

        def tower() -> nn.Sequential:
            norm = {"type": "GN", "num_groups": num_groups}
            return nn.Sequential(*(FastConvModule(c, feat_channels, 3, padding=1, norm_cfg=norm) for c in widths[:-1]))

        self.class_tower, self.box_tower = tower(), None if shared_tower else tower()
        self.classes, self.boxes = (
            nn.Conv2d(widths[-1], channels, pred_kernel_size, padding=pred_kernel_size // 2)
            for channels in (num_classes, self.channels - num_classes)
        )
        self.scales = nn.Parameter(torch.ones(len(strides)))
        normal_init(self.boxes, std=0.01)
        # Without the focal loss, a prior of 1% on every class of every cell would swamp the first steps.
        normal_init(self.classes, std=0.01, bias=-math.log(99 if self.objective.confidence else 1000 * num_classes))

    def forward(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        check_levels(x, self.in_channels, "MwdpHead's in_channels, with strides,")
        maps = []
        for level, scale in zip(x, self.scales):
            features = self.class_tower(level)
            boxes = self.boxes(features if self.box_tower is None else self.box_tower(level))
            gain = torch.cat([scale.expand(4), scale.new_ones(self.boxes.out_channels - 4)]).to(boxes.dtype)
            maps.append(torch.cat([boxes * gain[:, None, None], self.classes(features)], 1))
        return tuple(maps)

    def pixel_map(self, maps: Sequence[Tensor], threshold: float = 0.5) -> Tensor:
        """The paper's binary image, ``(batch, rows, columns)`` at the finest stride: where any class passes."""
        return maps[0][:, -self.num_classes :].float().amax(1).sigmoid() >= threshold

    def _layout(self, box: list, classes: list) -> dict[str, list]:
        return {"boxes": box, "classes": classes}
