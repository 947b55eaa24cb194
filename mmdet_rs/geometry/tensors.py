"""Differentiable overlap of torch boxes, pair by pair, on any device.

Boxes are ``(..., 4)`` or ``(..., 5)`` as in :mod:`.boxes`, with any angle, and broadcast against each other.
"""

import math

import torch
from torch import Tensor

EPS = 1e-7


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2 if boxes.shape[-1] == 4 else boxes[..., :2]


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2] if boxes.shape[-1] == 4 else boxes[..., 2:4]


def areas(boxes: Tensor) -> Tensor:
    width, height = sides(boxes).unbind(-1)
    return width * height


def from_centres(centre: Tensor, size: Tensor, angle: Tensor | None = None) -> Tensor:
    """Horizontal boxes, or oriented ones if given ``angle`` ``(..., 1)``."""
    return torch.cat([centre - size / 2, centre + size / 2] if angle is None else [centre, size, angle], -1)


def to_le90(boxes: Tensor) -> Tensor:
    """The same boxes, with the long side first and its angle in ``[-pi/2, pi/2)``."""
    if boxes.shape[-1] == 4:
        return boxes
    x, y, w, h, angle = boxes.unbind(-1)
    angle = angle + (w < h) * (math.pi / 2)
    angle = angle - math.pi * torch.floor(angle / math.pi + 0.5)
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), angle], -1)


def offsets_in(boxes: Tensor, points: Tensor) -> Tensor:
    """Where ``points`` lie from each box's centre, along its own two axes."""
    offsets = points - centres(boxes)
    if boxes.shape[-1] == 4:
        return offsets
    (x, y), cos, sin = offsets.unbind(-1), boxes[..., 4].cos(), boxes[..., 4].sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """The exact area that two boxes share."""
    if a.shape[-1] == 4:
        extent = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
        return extent[..., 0] * extent[..., 1]
    # In b's frame, clamping a's outline into b traces the intersection, whose area is the integral of x dy.
    # That is continuous in both boxes, so touching and coincident sides need no special case.
    a, b = torch.broadcast_tensors(a, b)
    (cx, cy), turn = offsets_in(b, a[..., :2]).unbind(-1), a[..., 4] - b[..., 4]
    cos, sin, w, h, half_w, half_h = turn.cos() / 2, turn.sin() / 2, a[..., 2], a[..., 3], b[..., 2] / 2, b[..., 3] / 2
    x, y = _corners(cx, w * cos, -h * sin), _corners(cy, w * sin, h * cos)
    dx, dy = x.roll(-1, 0) - x, y.roll(-1, 0) - y
    y0, y1 = y.clamp(-half_h, half_h), (y + dy).clamp(-half_h, half_h)
    slope = dx / torch.where(dy.abs() < EPS, 1, dy)
    x0, x1 = x + (y0 - y) * slope, x + (y1 - y) * slope
    # The mean of x after clamping, over each side's part between y0 and y1.
    c0, c1 = x0.clamp(-half_w, half_w), x1.clamp(-half_w, half_w)
    lean = ((x1 - c1) + (x0 - c0)) / 2 / torch.where((x1 - x0).abs() < EPS, 1, x1 - x0)
    return (((c0 + c1) / 2 + (c1 - c0) * lean) * (y1 - y0)).sum(0).clamp(min=0)


def _corners(centre: Tensor, along: Tensor, across: Tensor) -> Tensor:
    start, end = centre - along, centre + along
    return torch.stack([start - across, end - across, end + across, start + across])


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Intersection over union, and the union."""
    first, second = areas(a), areas(b)
    shared = torch.minimum(intersection(a, b), torch.minimum(first, second))
    union = first + second - shared
    return shared / torch.where(union > EPS, union, 1), union


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact intersection over union; 0 for a box with no area."""
    return _overlap(a, b)[0]


def _enclosure(a: Tensor, b: Tensor) -> Tensor:
    """Sides of the smallest box around both that is parallel to ``b``."""
    offset, reach, half = offsets_in(b, centres(a)), sides(a) / 2, sides(b) / 2
    if a.shape[-1] == 5:
        turn = a[..., 4:] - b[..., 4:]
        reach = reach * turn.cos().abs() + reach.flip(-1) * turn.sin().abs()
    return torch.maximum(offset + reach, half) - torch.minimum(offset - reach, -half)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """GIoU (Rezatofighi et al., 2019) of predictions ``a`` with targets ``b``."""
    iou, union = _overlap(a, b)
    width, height = _enclosure(a, b).unbind(-1)
    hull = (width * height).clamp(min=EPS)
    return iou - (hull - union) / hull


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020) of predictions ``a`` with targets ``b``."""
    iou = box_iou(a, b)
    distance = (centres(a) - centres(b)).square().sum(-1) / (_enclosure(a, b).square().sum(-1) + EPS)
    (wa, ha), (wb, hb) = sides(to_le90(a)).unbind(-1), sides(to_le90(b)).unbind(-1)
    shape = (4 / math.pi**2) * (torch.atan2(wa, ha + 1e-4) - torch.atan2(wb, hb + 1e-4)).square()
    return iou - distance - shape * (shape / (1 - iou + shape + EPS)).detach()


def wasserstein(a: Tensor, b: Tensor) -> Tensor:
    """The 2-Wasserstein distance between the boxes as Gaussians, in the boxes' units."""
    squared = (centres(a) - centres(b)).square().sum(-1)
    if a.shape[-1] == 4:
        squared = squared + (sides(a) - sides(b)).square().sum(-1) / 4
    else:
        # With half sides p, q and r, s, the cross term sqrt(tr(AB) + 2 sqrt(det A det B)) is sqrt(aligned² - lost).
        # Written as a difference from the aligned case, nothing cancels, so fp32 is enough.
        (p, q), (r, s), turn = (sides(a) / 2).unbind(-1), (sides(b) / 2).unbind(-1), a[..., 4] - b[..., 4]
        swap = turn.sin().abs() > turn.cos().abs()
        r, s, sin = torch.where(swap, s, r), torch.where(swap, r, s), torch.where(swap, turn.cos(), turn.sin())
        aligned, lost = p * r + q * s, (p * p - q * q) * (r * r - s * s) * sin * sin
        cross = (aligned * aligned - lost).clamp(min=1e-12).sqrt()
        squared = squared + (p - r).square() + (q - s).square() + 2 * lost / (aligned + cross)
    return squared.clamp(min=1e-12).sqrt()
