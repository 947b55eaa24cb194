"""From a head's channels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...geometry.tensors import from_centres

MAX_LOG_SCALE = math.log(1000 / 16)


class BoxCoder:
    """Decodes four channels into a centre and sides, and four more into an angle.

    The angle is coded as the points (cos 2θ, sin 2θ) and (cos 4θ, sin 4θ), neither of which jumps where θ wraps.
    The second gives the direction of the sides, which a square has too. The first, which shrinks to nothing for a
    square, says which of the two directions is the long one.

    Args:
        oriented: Whether boxes have an angle.
        stds: None for YOLOv7's coding, which reaches one cell and four anchors. Otherwise deltas as in Faster R-CNN,
            with these two scales for the centre and for the logarithm of the sides.
    """

    def __init__(self, oriented: bool, stds: Sequence[float] | None = None) -> None:
        self.oriented, self.stds = oriented, stds
        self.channels = 8 if oriented else 4

    def decode(self, code: Tensor, priors: Tensor) -> Tensor:
        """Boxes in pixels from ``(..., channels or more)`` and the matching rows of ``Priors.table``."""
        point, anchor, stride = priors[..., :2], priors[..., 2:4], priors[..., 4:]
        if self.stds is None:
            centre = point + (2 * code[..., :2].sigmoid() - 1) * stride
            size = (2 * code[..., 2:4].sigmoid()) ** 2 * anchor
        else:
            # An oriented anchor's sides are not along the image's axes.
            reach = (anchor[..., :1] * anchor[..., 1:]).sqrt() if self.oriented else anchor
            centre = point + code[..., :2] * self.stds[0] * reach
            size = (code[..., 2:4] * self.stds[1]).clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp() * anchor
        return from_centres(centre, size, decode_angle(code[..., 4:8]) if self.oriented else None)


def encode_angle(boxes: Tensor) -> Tensor:
    """The four-channel code of ``le90`` boxes."""
    elongation = (boxes[:, 2] / boxes[:, 3].clamp(min=1e-3)).clamp(1, 2).log2()
    double = 2 * boxes[:, 4]
    return torch.stack(
        [elongation * double.cos(), elongation * double.sin(), (2 * double).cos(), (2 * double).sin()], 1
    )


def decode_angle(code: Tensor) -> Tensor:
    """``(..., 1)`` angles of the first side."""
    c2, s2, c4, s4 = code.split(1, -1)
    x, y = c4 + c2 * c2 - s2 * s2 + 1e-6, s4 + 2 * c2 * s2  # Both points vote on the direction of the sides.
    angle = torch.atan2(y.detach(), x.detach())
    if code.requires_grad:
        # The gradient of atan2, bounded: it would be infinite at the origin, where training starts.
        turn = (y * angle.cos() - x * angle.sin()) / torch.hypot(x, y).detach().clamp(min=1)
        angle = angle + turn - turn.detach()
    across = c2 * (angle / 2).cos() + s2 * (angle / 2).sin() < 0
    return angle / 4 + across.to(angle.dtype) * (math.pi / 2)
