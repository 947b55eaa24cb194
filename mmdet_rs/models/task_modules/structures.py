"""What a dense head, its assigner and its losses pass to each other. Boxes have 4 or 5 columns throughout."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .coder import BoxCoder


@dataclass
class Priors:
    """Every anchor of every cell, by level, then row, then column, then anchor.

    Attributes:
        sizes: ``(levels, anchors a cell, 2)`` anchor sides in pixels.
        level_strides: The stride of each level.
        shapes: ``(rows, columns)`` of each level.
    """

    sizes: Tensor
    level_strides: list[int]
    shapes: list[tuple[int, int]]

    @cached_property
    def table(self) -> Tensor:
        """``(n, 5)``: the cell's centre x and y, the anchor's width and height, and the stride, in pixels."""
        parts = []
        for sizes, stride, shape in zip(self.sizes, self.level_strides, self.shapes):
            part = sizes.new_full((*shape, len(sizes), 5), stride)
            y, x = ((torch.arange(count, device=sizes.device) + 0.5) * stride for count in shape)
            part[..., 0], part[..., 1], part[..., 2:4] = x[:, None], y[:, None, None], sizes
            parts.append(part.view(-1, 5))
        return torch.cat(parts)

    @cached_property
    def strides(self) -> Tensor:
        """``(levels, 1)``."""
        return self.sizes.new_tensor(self.level_strides)[:, None]

    @cached_property
    def extents(self) -> Tensor:
        """``(levels, 2)`` columns and rows."""
        return torch.tensor(self.shapes, device=self.sizes.device).flip(1)

    @cached_property
    def counts(self) -> Tensor:
        """The number of priors in each level."""
        return self.extents.prod(1) * self.sizes.shape[1]

    @cached_property
    def levels(self) -> Tensor:
        """The level of each prior."""
        return torch.repeat_interleave(self.counts)

    def index(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """For ``(boxes, levels, n, 2)`` columns and rows: the index of each cell's anchors, and whether it exists.

        Both results are ``(boxes, levels, n, anchors a cell)``.
        """
        extents, anchors = self.extents[:, None], self.sizes.shape[1]
        exists = ((cells >= 0) & (cells < extents)).all(-1)
        first = (cells[..., 1] * extents[..., 0] + cells[..., 0]) * anchors * exists
        first = first + (self.counts.cumsum(0) - self.counts)[:, None]
        index = first[..., None] + torch.arange(anchors, device=cells.device)
        return index, exists[..., None].expand_as(index)

    def around(self, points: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """:meth:`index` of the ``side`` × ``side`` cells nearest each point, as ``(points, levels, n)``."""
        corner = (points[:, None] / self.strides - side / 2).round().long()
        corner = torch.minimum(corner, self.extents - side).clamp(min=0)
        steps = torch.arange(side, device=points.device)
        index, exists = self.index(corner[:, :, None] + torch.cartesian_prod(steps, steps).flip(1))
        return index.flatten(2), exists.flatten(2)


class Targets(NamedTuple):
    """The objects of a whole batch: their boxes in pixels, their classes and the image that each is in."""

    boxes: Tensor
    labels: Tensor
    images: Tensor


class Matches(NamedTuple):
    """Positive samples: the image, the prior, the row in :class:`Targets` and a soft label."""

    images: Tensor
    priors: Tensor
    rows: Tensor
    quality: Tensor


@dataclass
class Outputs:
    """A head's outputs for a batch.

    Attributes:
        values: ``(batch, priors, channels)``: the box code, a confidence logit if the head has one, class logits.
        coder: Turns box codes into boxes.
    """

    values: Tensor
    priors: Priors
    coder: BoxCoder
    num_classes: int

    @property
    def class_logits(self) -> Tensor:
        return self.values[..., -self.num_classes :]

    @property
    def confidence_logits(self) -> Tensor:
        return self.values[..., self.coder.channels]

    def pick(self, images: Tensor, priors: Tensor) -> Tensor:
        """The channels of chosen priors, in fp32."""
        index = images * self.values.shape[1] + priors
        return self.values.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape).float()

    def boxes(self, picked: Tensor, priors: Tensor) -> Tensor:
        """The boxes of the result of :meth:`pick`."""
        return self.coder.decode(picked, self.priors.table[priors])
