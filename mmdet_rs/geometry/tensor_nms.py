"""Exact NMS and all-pairs overlap for tensors of ``(n, 4)`` or ``(n, 5)`` boxes. Neither has a gradient.

CPU tensors go to the Numba kernels. Others stay on their device, where a cheap test of bounds picks the pairs
that need clipping.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from . import nms as array_nms
from . import overlap, tensors

_NMS_BLOCK = 2048
_BOUNDS_TESTS = 1 << 25
_CLIPS = 1 << 18


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
    """The indices of the boxes kept, by falling score; see ``geometry.nms.nms``."""
    if boxes.device.type != "cpu":
        return device_nms(boxes, scores, iou_threshold, labels)
    groups = None if labels is None else _array(labels)
    return torch.from_numpy(array_nms.nms(_array(boxes), _array(scores), iou_threshold, groups))


def sparse_iou(a: Tensor, b: Tensor, mode: str = "iou") -> tuple[Tensor, Tensor, Tensor]:
    """``(i, j, overlap)`` for the pairs that overlap, by rising ``i``; overlaps are float32 or float64.

    ``mode`` is ``iou``, or ``iof`` to divide by the area of the box from ``a``.
    """
    overlap.check_mode(mode)
    if a.device.type != "cpu":
        return device_iou(a, b, mode)
    i, j, overlaps = map(torch.from_numpy, overlap.join_pairs(list(overlap.iou_batches(_array(a), _array(b), mode))))
    return i, j, overlaps.to(_widen(a).dtype)


def pairwise_iou(a: Tensor, b: Tensor, mode: str = "iou") -> Tensor:
    """``sparse_iou`` as a ``(len(a), len(b))`` matrix."""
    if a.device.type == "cpu":
        dtype = np.float64 if a.dtype == torch.float64 else np.float32
        return torch.from_numpy(overlap.box_iou(_array(a), _array(b), mode=mode, dtype=dtype))
    i, j, overlaps = sparse_iou(a, b, mode)
    return overlaps.new_zeros(len(a), len(b)).index_put_((i, j), overlaps)


def device_iou(a: Tensor, b: Tensor, mode: str = "iou") -> tuple[Tensor, Tensor, Tensor]:
    """``sparse_iou`` in torch operations alone."""
    a = _widen(a)
    b, none = b.detach().to(a.dtype), a.new_zeros(0, dtype=torch.int64)
    batches = [(none, none, a.new_zeros(0))]
    for i, j in _near_pairs(a, b):
        first, second = a[i], b[j]
        if mode == "iou":
            overlaps = tensors.box_iou(first, second)
        else:
            overlaps = (tensors.intersection(first, second) / tensors.areas(first)).clamp(max=1)
        # Boxes that lie apart can be left with a rounding error for an overlap.
        rows = (overlaps > 4 * torch.finfo(a.dtype).eps).nonzero()[:, 0]
        batches.append((i[rows], j[rows], overlaps[rows]))
    i, j, overlaps = map(torch.cat, zip(*batches))
    return i, j, overlaps


def device_nms(boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None) -> Tensor:
    """``nms`` in torch operations alone: settle the best block of boxes, drop what it suppresses, and repeat."""
    boxes = _widen(boxes)

    def clashes(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        found = [first.new_zeros(2, 0)]
        a, b = boxes[first], boxes[second]
        groups = None if labels is None else (labels[first], labels[second])
        for i, j in _near_pairs(a, b, groups, later_only=first is second):
            found.append(torch.stack([i, j])[:, tensors.box_iou(a[i], b[j]) > iou_threshold])
        winners, losers = torch.cat(found, 1)
        return winners, losers

    waiting = scores.detach().sort(descending=True, stable=True).indices
    kept = [waiting[:0]]
    while len(waiting):
        block, waiting = waiting[:_NMS_BLOCK], waiting[_NMS_BLOCK:]
        kept.append(block[_survivors(len(block), *clashes(block, block))])
        waiting = waiting[
            torch.ones_like(waiting, dtype=torch.bool).index_fill_(0, clashes(kept[-1], waiting)[1], False)
        ]
    return torch.cat(kept)


def _survivors(count: int, winners: Tensor, losers: Tensor) -> Tensor:
    """Greedy NMS as a fixed point: a box lives when no living box beats it. Each round settles one more link."""
    alive = torch.ones(count, dtype=torch.bool, device=winners.device)
    while True:
        beaten = torch.zeros(count, dtype=torch.int32, device=alive.device).index_add_(0, losers, alive[winners].int())
        if torch.equal(alive, beaten == 0):
            return alive
        alive = beaten == 0


def _near_pairs(
    a: Tensor, b: Tensor, groups: tuple[Tensor, Tensor] | None = None, later_only: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the index pairs whose bounds overlap; with ``later_only``, those with ``i < j``."""
    if not len(a) or not len(b):
        return
    bounds_a, (left, top, right, bottom) = _bounds(a), _bounds(b).T
    step = max(1, _BOUNDS_TESTS // len(b))
    for start in range(0, len(a), step):
        x1, y1, x2, y2 = bounds_a[start : start + step].T[..., None]
        near = (x1 <= right) & (x2 >= left) & (y1 <= bottom) & (y2 >= top)
        if groups is not None:
            near &= groups[0][start : start + step, None] == groups[1]
        pairs = (near.triu(start + 1) if later_only else near).nonzero()
        for first in range(0, len(pairs), _CLIPS):
            i, j = pairs[first : first + _CLIPS].T
            yield i + start, j


def _bounds(boxes: Tensor) -> Tensor:
    """``x1, y1, x2, y2``; NaN, which is near nothing, for degenerate boxes."""
    sides, bounds = tensors.sides(boxes), boxes
    if boxes.shape[1] == 5:
        half = (sides * boxes[:, 4:].cos().abs() + sides.flip(1) * boxes[:, 4:].sin().abs()) / 2
        bounds = torch.cat([boxes[:, :2] - half, boxes[:, :2] + half], 1)
    return bounds.masked_fill(~((sides > 0).all(1) & boxes.isfinite().all(1))[:, None], torch.nan)


def _widen(boxes: Tensor) -> Tensor:
    return boxes.detach().to(torch.promote_types(boxes.dtype, torch.float32))


def _array(values: Tensor) -> np.ndarray:
    return values.detach().double().numpy()
