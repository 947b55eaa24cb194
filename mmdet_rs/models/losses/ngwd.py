"""The normalised Gaussian Wasserstein distance (Wang et al., 2021) as a box loss and as a similarity."""

import torch
from mmdet.models.losses.utils import weight_reduce_loss
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import BaseBoxes, get_box_tensor
from torch import Tensor, nn

from ...geometry.tensors import areas, complete_iou, intersection, sides, wasserstein


def _check_scale(constant: float, scale: str, allowed: tuple[str, ...]) -> None:
    if constant <= 0:
        raise ValueError(f"constant must be positive, not {constant}")
    if scale not in allowed:
        raise ValueError(f"scale must be one of {', '.join(allowed)}, not {scale!r}")


def _size(boxes: Tensor) -> Tensor:
    return areas(boxes).detach().clamp(min=1e-4).sqrt()


def ngwd(a: Tensor, b: Tensor, constant: float | Tensor) -> Tensor:
    """``exp(-W / constant)`` for each pair of boxes."""
    return torch.exp(-wasserstein(a, b) / constant)


@MODELS.register_module()
class NGWDLoss(nn.Module):
    """1 − NGWD of decoded boxes: ``x1, y1, x2, y2`` or ``cx, cy, w, h, angle``.

    A head that regresses deltas must decode them first (``reg_decoded_bbox=True``).

    Args:
        constant: C, by default the paper's 12.8 for a ``fixed`` scale and 1 otherwise.
        scale: ``fixed``: C is in the boxes' units. ``relative``: C multiplies each target's ``sqrt(w h)``.
            ``fitted``: C multiplies the mean ``sqrt(w h)`` of all targets so far, which checkpoints keep.
        ciou_weight: The share, from 0 to 1, of 1 − CIoU in the loss. Unlike a Gaussian, it sees a square's angle.
    """

    seen: Tensor

    def __init__(
        self,
        constant: float | None = None,
        scale: str = "fixed",
        ciou_weight: float = 0.0,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.constant = (12.8 if scale == "fixed" else 1.0) if constant is None else constant
        _check_scale(self.constant, scale, ("fixed", "relative", "fitted"))
        if not 0 <= ciou_weight <= 1:
            raise ValueError(f"ciou_weight must be from 0 to 1, not {ciou_weight}")
        if reduction not in ("none", "mean", "sum"):
            raise ValueError(f"reduction must be none, mean or sum, not {reduction!r}")
        self.scale, self.ciou_weight, self.reduction, self.loss_weight = scale, ciou_weight, reduction, loss_weight
        if scale == "fitted":
            self.register_buffer("seen", torch.zeros(2, dtype=torch.float64))  # sum of sizes, count

    def pairwise(self, pred: Tensor, target: Tensor) -> Tensor:
        """The unweighted loss of each pair, with no checks."""
        if self.ciou_weight == 1:
            return 1 - complete_iou(pred, target)
        constant: float | Tensor = self.constant
        if self.scale == "relative":
            constant = constant * _size(target)
        elif self.scale == "fitted":
            if self.training:
                self.seen[0] += _size(target).sum()
                self.seen[1] += len(target)
            constant = constant * torch.where(self.seen[1] > 0, self.seen[0] / self.seen[1], _size(target)).float()
        loss = 1 - ngwd(pred, target, constant)
        return loss.lerp(1 - complete_iou(pred, target), self.ciou_weight) if self.ciou_weight else loss

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """The loss of ``(n, 4)`` or ``(n, 5)`` boxes; ``weight`` is ``(n,)`` or has the boxes' shape."""
        if reduction_override not in (None, "none", "mean", "sum"):
            raise ValueError(f"reduction_override must be none, mean or sum, not {reduction_override!r}")
        pred, target = get_box_tensor(pred), get_box_tensor(target)
        if pred.shape != target.shape or pred.shape[-1] not in (4, 5):
            raise ValueError(f"NGWDLoss needs two (n, 4) or (n, 5) tensors, not {pred.shape} and {target.shape}")
        dtype = torch.promote_types(pred.dtype, torch.float32)
        if weight is not None and weight.dim() == pred.dim():
            weight = weight.to(dtype).mean(-1)
        # Dense heads pass every anchor, nearly all with weight 0.
        rows = torch.ones_like(pred[..., 0], dtype=torch.bool) if weight is None else weight != 0
        pred, target = pred[rows].to(dtype), target[rows].to(dtype)
        if (sides(target) < 0).any():
            raise ValueError(
                "NGWDLoss got targets with negative sides, so they are encoded deltas and not boxes; "
                "set reg_decoded_bbox=True on the head"
            )
        loss = pred.new_zeros(rows.shape).masked_scatter(rows, self.pairwise(pred, target))
        reduction = reduction_override or self.reduction
        if not loss.numel() and reduction == "mean":
            return loss.sum()
        return self.loss_weight * weight_reduce_loss(loss, weight, reduction, avg_factor)


@TASK_UTILS.register_module()
class NGWDSimilarity:
    """NGWD in place of IoU, as the ``iou_calculator`` of mmdet's assigners.

    Args:
        constant: C, by default 12.8 pixels for a ``fixed`` scale and 1 for a ``relative`` one.
        scale: ``fixed``, or ``relative`` to multiply C by the geometric mean of the two boxes' sizes.
    """

    def __init__(self, constant: float | None = None, scale: str = "fixed") -> None:
        self.constant = (12.8 if scale == "fixed" else 1.0) if constant is None else constant
        _check_scale(self.constant, scale, ("fixed", "relative"))
        self.scale = scale

    def __call__(
        self, bboxes1: Tensor | BaseBoxes, bboxes2: Tensor | BaseBoxes, mode: str = "iou", is_aligned: bool = False
    ) -> Tensor:
        """``(n, m)`` similarities, or ``(n,)`` if aligned. Mode ``iof``, used for ignored regions, stays an area."""
        if mode not in ("iou", "iof"):
            raise ValueError(f"mode must be iou or iof, not {mode!r}")
        a, b = get_box_tensor(bboxes1).float(), get_box_tensor(bboxes2).float()
        if not is_aligned:
            a, b = a[..., :, None, :], b[..., None, :, :]
        if mode == "iof":
            return intersection(a, b) / areas(a).clamp(min=1e-6)
        return ngwd(a, b, self.constant * (_size(a) * _size(b)).sqrt() if self.scale == "relative" else self.constant)
