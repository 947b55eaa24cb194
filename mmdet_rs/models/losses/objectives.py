"""Training objectives: an assignment and the losses that go with it. Any of them trains either head."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmdet.utils import reduce_mean
from torch import Tensor, nn
from torch.nn import functional as F

from ...geometry.tensors import complete_iou, generalized_iou
from ..task_modules.assigners import assign_aligned, assign_atss, assign_simota
from ..task_modules.coder import encode_angle
from ..task_modules.structures import Matches, Outputs, Targets
from .ngwd import NGWDLoss


class Objective(nn.Module):
    """Base class. ``forward(outputs, targets, counted)`` returns the losses by name.

    ``counted`` is ``(batch, priors)``: 0 where a prior lies on an ignored object, which is not background, else 1.
    """

    confidence = True  # Whether the head needs a confidence channel beside its class scores.

    def __init__(self, angle_weight: float) -> None:
        super().__init__()
        self.angle_weight = angle_weight

    def angle_loss(self, picked: Tensor, wanted: Tensor, weights: Tensor) -> dict[str, Tensor]:
        if wanted.shape[1] == 4:
            return {}
        errors = F.smooth_l1_loss(picked[:, 4:8], encode_angle(wanted), reduction="none", beta=0.1)
        return {"loss_angle": self.angle_weight * (errors.sum(1) * weights).sum()}


def _positives(outputs: Outputs, targets: Targets, matches: Matches, counted: Tensor) -> tuple[Tensor, ...]:
    """The channels, boxes, target boxes and labels of positive samples. They count even on an ignored object."""
    counted[matches.images, matches.priors] = 1
    picked = outputs.pick(matches.images, matches.priors)
    return picked, outputs.boxes(picked, matches.priors), targets.boxes[matches.rows], targets.labels[matches.rows]


def _own_logits(outputs: Outputs, picked: Tensor, labels: Tensor) -> Tensor:
    return picked[:, -outputs.num_classes :].gather(1, labels[:, None])[:, 0]


def _box_loss(config: dict) -> NGWDLoss:
    loss = MODELS.build(config)
    if not isinstance(loss, NGWDLoss):
        raise ValueError("loss_bbox must be an NGWDLoss; its ciou_weight=1 gives plain CIoU")
    return loss


@MODELS.register_module()
class YOLOv7Objective(Objective):
    """YOLOv7's assignment and its box, class and objectness losses, each a mean for each level, times the batch size.

    Args:
        loss_bbox: An ``NGWDLoss``.
        units: The box loss measures in ``cells`` of the predicting level or in ``pixels``.
        balance: The objectness factor of each level; by default YOLOv7's for three or four levels.
    """

    def __init__(
        self,
        loss_bbox: dict,
        units: str = "cells",
        balance: Sequence[float] | None = None,
        box_weight: float = 0.05,
        class_weight: float = 0.3,
        objectness_weight: float = 0.7,
        angle_weight: float = 0.01,
    ) -> None:
        super().__init__(angle_weight)
        if units not in ("cells", "pixels"):
            raise ValueError(f"units must be cells or pixels, not {units!r}")
        self.loss_bbox, self.units, self.balance = _box_loss(loss_bbox), units, balance
        self.box_weight, self.class_weight, self.objectness_weight = box_weight, class_weight, objectness_weight

    def forward(self, outputs: Outputs, targets: Targets, counted: Tensor) -> dict[str, Tensor]:
        priors, classes = outputs.priors, outputs.num_classes
        batch, levels = len(outputs.values), len(priors.shapes)
        matches = assign_simota(outputs, targets)
        picked, boxes, wanted, labels = _positives(outputs, targets, matches, counted)
        level = priors.levels[matches.priors]
        shares = (3 / levels * batch) / level.bincount(minlength=levels)[level]
        unit = torch.ones_like(boxes)
        if self.units == "cells":
            unit[:, :4] = priors.strides[level]
        box = self.loss_bbox.pairwise(boxes / unit, wanted / unit) * self.loss_bbox.loss_weight
        wrong_class = F.softplus(picked[:, -classes:]).sum(1) - _own_logits(outputs, picked, labels)

        logits = outputs.confidence_logits.float()
        index, overlap = matches.images * logits.shape[1] + matches.priors, complete_iou(boxes.detach(), wanted)
        truth = logits.new_zeros(logits.numel()).scatter_reduce_(0, index, overlap, "amax").view_as(logits)
        balance = self.balance or ((4, 1, 0.4) if levels == 3 else (4, 1, 0.25, 0.06, 0.02)[:levels])
        weights = (logits.new_tensor(balance) / priors.counts)[priors.levels] * counted
        objectness = F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
        image_area = priors.shapes[0][0] * priors.shapes[0][1] * priors.level_strides[0] ** 2
        return {
            "loss_bbox": self.box_weight * (box * shares).sum(),
            "loss_cls": self.class_weight / 80 * (classes > 1) * (wrong_class * shares).sum(),
            "loss_obj": self.objectness_weight * image_area / 640**2 * 3 / levels * objectness,
            **self.angle_loss(picked, wanted, shares),
        }


def focal_loss(logits: Tensor, positive: bool, alpha: float = 0.25) -> Tensor:
    """The focal loss, with gamma 2, of samples that are all positive or all negative."""
    wrong = -logits if positive else logits
    return (alpha if positive else 1 - alpha) * wrong.sigmoid().square() * F.softplus(wrong)


@MODELS.register_module()
class ATSSObjective(Objective):
    """Adaptive sample selection with the focal loss, GIoU and centreness, as in mmdet's ``ATSSHead``."""

    def __init__(self, topk: int = 9, alpha: float = 0.25, box_weight: float = 2.0, angle_weight: float = 0.4) -> None:
        super().__init__(angle_weight)
        self.topk, self.alpha, self.box_weight = topk, alpha, box_weight

    def forward(self, outputs: Outputs, targets: Targets, counted: Tensor) -> dict[str, Tensor]:
        matches = assign_atss(outputs, targets, self.topk)
        picked, boxes, wanted, labels = _positives(outputs, targets, matches, counted)
        centreness, own = matches.quality, _own_logits(outputs, picked, labels)
        count, total = reduce_mean(torch.stack([torch.ones_like(centreness).sum(), centreness.sum()])).clamp(min=1)
        background = (focal_loss(outputs.class_logits.float(), False, self.alpha).sum(2) * counted).sum()
        objects = (focal_loss(own, True, self.alpha) - focal_loss(own, False, self.alpha)).sum()
        centred = F.binary_cross_entropy_with_logits(picked[:, outputs.coder.channels], centreness, reduction="sum")
        return {
            "loss_cls": (background + objects) / count,
            "loss_bbox": self.box_weight * ((1 - generalized_iou(boxes, wanted)) * centreness).sum() / total,
            "loss_centerness": centred / count,
            **self.angle_loss(picked, wanted, centreness / total),
        }


@MODELS.register_module()
class AlignedObjective(Objective):
    """Task-aligned assignment, with class scores that learn how well their box fits.

    Args:
        loss_bbox: An ``NGWDLoss``, in pixels.
        assigner: Options of :func:`assign_aligned`.
    """

    confidence = False

    def __init__(self, loss_bbox: dict, assigner: dict | None = None, angle_weight: float = 0.5) -> None:
        super().__init__(angle_weight)
        self.loss_bbox, self.assigner = _box_loss(loss_bbox), assigner or {}
        unknown = set(self.assigner) - {"topk", "alpha", "beta", "ngwd_weight"}
        if unknown:
            raise ValueError(f"assigner has no option {', '.join(sorted(unknown))}")

    def forward(self, outputs: Outputs, targets: Targets, counted: Tensor) -> dict[str, Tensor]:
        matches = assign_aligned(outputs, targets, **self.assigner)
        picked, boxes, wanted, labels = _positives(outputs, targets, matches, counted)
        total = reduce_mean(matches.quality.sum()).clamp(min=1)
        weights = matches.quality / total
        # Cross-entropy with a soft label t is softplus(x) − t x, so only positives need a label.
        background = (F.softplus(outputs.class_logits.float().contiguous()).sum(2) * counted).sum() / total
        return {
            "loss_cls": background - (_own_logits(outputs, picked, labels) * weights).sum(),
            "loss_bbox": self.loss_bbox.loss_weight * (self.loss_bbox.pairwise(boxes, wanted) * weights).sum(),
            **self.angle_loss(picked, wanted, weights),
        }
