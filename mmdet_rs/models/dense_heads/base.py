"""Everything about a dense head but its layers: targets, losses, decoding and NMS, for both box kinds."""

import math
import warnings
from collections.abc import Iterable, Sequence

import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from ...compat import rotated_boxes
from ...geometry.tensor_nms import nms
from ...geometry.tensors import centres, from_centres, sides, to_le90
from ..task_modules.coder import BoxCoder
from ..task_modules.structures import Outputs, Priors, Targets

TEST_DEFAULTS = {"score_thr": 0.001, "iou_threshold": 0.65, "nms_pre": None, "max_per_img": None, "multi_label": True}


class DenseHead(BaseModule):
    """Base class. ``forward`` returns one map a level, with the channels of :class:`Outputs` for each anchor.

    Args:
        num_classes: The number of classes.
        oriented: Whether boxes have an angle.
        prior_generator: A ``KMeansAnchorGenerator``, which gives strides and anchors.
        objective: A ``YOLOv7Objective``, ``ATSSObjective`` or ``AlignedObjective``.
        delta_stds: The box coding; see :class:`BoxCoder`.
        test_cfg: Any of ``score_thr``, ``iou_threshold``, ``multi_label``, and the caps ``nms_pre`` and
            ``max_per_img``, which are off by default and warn when reached.
    """

    def __init__(
        self,
        num_classes: int,
        oriented: bool,
        prior_generator: dict,
        objective: dict,
        delta_stds: Sequence[float] | None,
        test_cfg: dict | None,
        init_cfg: dict | list | None,
    ) -> None:
        super().__init__(init_cfg)
        if num_classes < 1:
            raise ValueError(f"num_classes must be at least 1, not {num_classes}")
        self.test_cfg = {**TEST_DEFAULTS, **(test_cfg or {})}
        if unknown := set(self.test_cfg) - set(TEST_DEFAULTS):
            raise ValueError(f"test_cfg has no option {', '.join(sorted(unknown))}; use {', '.join(TEST_DEFAULTS)}")
        self.num_classes, self.oriented = num_classes, oriented
        self.prior_generator, self.objective = TASK_UTILS.build(prior_generator), MODELS.build(objective)
        self.coder = BoxCoder(oriented, delta_stds)
        self.strides = [stride for stride, _ in self.prior_generator.strides]
        self.num_anchors = self.prior_generator.num_base_priors[0]
        self.channels = self.coder.channels + self.objective.confidence + num_classes
        self._priors: Priors | None = None

    def channel_names(self, oriented: bool, classes: Iterable) -> dict[str, list]:
        """What each channel of each last layer would mean, in a head like this with that box kind and those classes."""
        box = [f"box {index}" for index in range(BoxCoder(oriented).channels)]
        return self._layout(box + ["confidence"] * self.objective.confidence, list(classes))

    def _layout(self, box: list, classes: list) -> dict[str, list]:
        raise NotImplementedError

    def outputs(self, maps: Sequence[Tensor]) -> Outputs:
        """Gather the result of ``forward``."""
        shapes = [(int(level.shape[2]), int(level.shape[3])) for level in maps]
        sizes, priors = self.prior_generator.sizes.float(), self._priors
        stale = priors is None or priors.shapes != shapes or priors.sizes.device != sizes.device
        if priors is None or stale or not torch.equal(priors.sizes, sizes):
            with torch.inference_mode(False):
                priors = self._priors = Priors(sizes.clone(), self.strides, shapes)
                priors.table  # noqa: B018  (built here so that training can use it after an inference pass)
        values = [
            level.permute(0, 2, 3, 1).reshape(-1, rows * columns * self.num_anchors, self.channels)
            for level, (rows, columns) in zip(maps, shapes)
        ]
        return Outputs(torch.cat(values, 1), priors, self.coder, self.num_classes)

    def loss(self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample]) -> dict[str, Tensor]:
        """The losses of neck maps against their samples."""
        outputs = self.outputs(self(x))
        with torch.autocast(outputs.values.device.type, enabled=False):
            targets = self._targets([sample.gt_instances for sample in batch_data_samples], outputs)
            ignored = self._targets([sample.get("ignored_instances") for sample in batch_data_samples], outputs)
            if targets.boxes.shape[1] != 4 + self.oriented:
                raise ValueError(
                    f"the head has oriented={self.oriented}, but boxes have {targets.boxes.shape[1]} values"
                )
            return self.objective(outputs, targets, _outside(ignored, outputs))

    def _targets(self, instances: list[InstanceData | None], outputs: Outputs) -> Targets:
        none = torch.zeros(0, dtype=torch.long, device=outputs.values.device)
        parts = [
            (get_box_tensor(part.bboxes).float(), part.labels, torch.full_like(part.labels, image))
            for image, part in enumerate(instances)
            if part is not None and len(part)
        ] or [(none.float().view(0, 4 + self.oriented), none, none)]
        boxes, labels, images = (torch.cat(column) for column in zip(*parts))
        return Targets(to_le90(boxes), labels, images)

    def _scores(self, values: Tensor) -> Tensor:
        scores = values[..., -self.num_classes :].float().sigmoid()
        if self.objective.confidence:
            scores = scores * values[..., self.coder.channels : self.coder.channels + 1].float().sigmoid()
        return scores

    def decode(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Every prior's box ``(batch, n, 4 or 5)`` and class scores ``(batch, n, classes)``, before NMS."""
        outputs = self.outputs(maps)
        return to_le90(self.coder.decode(outputs.values.float(), outputs.priors.table)), self._scores(outputs.values)

    @torch.no_grad()
    def detect(self, maps: Sequence[Tensor], score_thr: float | None = None) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each image's boxes, scores and labels after NMS. Only priors that can pass the threshold are decoded."""
        outputs = self.outputs(maps)
        threshold = self.test_cfg["score_thr"] if score_thr is None else score_thr
        # A score cannot exceed any of its factors. The margin covers rounding in half precision.
        bound = outputs.confidence_logits if self.objective.confidence else outputs.class_logits.amax(2)
        floor = math.log(max(threshold, 1e-12) / max(1 - threshold, 1e-6)) - 0.1
        images, priors = (bound > floor).nonzero(as_tuple=True)
        picked = outputs.pick(images, priors)
        scores = self._scores(picked)
        passed = scores >= threshold
        if not self.test_cfg["multi_label"]:
            passed &= scores == scores.amax(1, keepdim=True)
        rows, labels = passed.nonzero(as_tuple=True)
        boxes = to_le90(outputs.boxes(picked[rows], priors[rows]))
        counts = images[rows].bincount(minlength=len(outputs.values)).tolist()
        columns = boxes.split(counts), scores[rows, labels].split(counts), labels.split(counts)
        return [self._suppress(*image) for image in zip(*columns)]

    def _suppress(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self._over("nms_pre", len(scores)):
            scores, best = scores.topk(self.test_cfg["nms_pre"])
            boxes, labels = boxes[best], labels[best]
        kept = nms(boxes, scores, self.test_cfg["iou_threshold"], labels)
        if self._over("max_per_img", len(kept)):
            kept = kept[: self.test_cfg["max_per_img"]]
        return boxes[kept], scores[kept], labels[kept]

    def _over(self, cap: str, count: int) -> bool:
        limit = self.test_cfg[cap]
        if limit is not None and count > limit:
            warnings.warn(f"detections were cut to test_cfg.{cap}={limit}; set it to None to keep all", stacklevel=1)
            return True
        return False

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """mmdet's interface. Oriented boxes are mmrotate's ``RotatedBoxes`` where it is installed."""
        results = []
        box_type = rotated_boxes() if self.oriented else None
        for (boxes, scores, labels), sample in zip(self.detect(self(x)), batch_data_samples):
            scale = boxes.new_tensor(sample.get("scale_factor", (1, 1)))
            extent = boxes.new_tensor(sample.img_shape[:2]).flip(0)
            on_image = (centres(boxes) < extent).all(1) & (centres(boxes) > 0).all(1)
            if not self.oriented:
                boxes = torch.minimum(boxes.clamp(min=0), extent.repeat(2))
            if rescale:
                boxes = _rescale(boxes, 1 / scale)
            boxes = box_type(boxes[on_image]) if box_type else boxes[on_image]
            results.append(InstanceData(bboxes=boxes, scores=scores[on_image], labels=labels[on_image]))
        return results


def _rescale(boxes: Tensor, factors: Tensor) -> Tensor:
    if boxes.shape[1] == 4:
        return boxes * factors.repeat(2)
    along = torch.cat([boxes[:, 4:].cos(), boxes[:, 4:].sin()], 1)
    stretch = torch.stack([(along * factors).norm(dim=1), (along.flip(1) * factors).norm(dim=1)], 1)
    x, y = (along * factors).split(1, 1)
    return to_le90(from_centres(centres(boxes) * factors, sides(boxes) * stretch, torch.atan2(y, x)))


def _outside(ignored: Targets, outputs: Outputs) -> Tensor:
    """``(batch, priors)``: 0 for priors within the bounds of an ignored box, else 1."""
    priors, batch = outputs.priors, len(outputs.values)
    if not len(ignored.boxes):
        return priors.table.new_ones(batch, len(priors.table))
    half = sides(ignored.boxes) / 2
    if ignored.boxes.shape[1] == 5:
        half = half * ignored.boxes[:, 4:].cos().abs() + half.flip(1) * ignored.boxes[:, 4:].sin().abs()
    # Paint the boxes on the finest level by marking their corners and summing along both axes.
    stride, extent, centre = priors.level_strides[0], priors.extents[0], centres(ignored.boxes)
    (x1, y1), (x2, y2) = (
        torch.minimum(corner.long().clamp(min=0), extent).T
        for corner in (((centre - half) / stride).floor(), ((centre + half) / stride).ceil())
    )
    marks = F.pad(half.new_zeros(batch, *priors.shapes[0]), (0, 1, 0, 1))
    for y, x, sign in (y1, x1, 1), (y1, x2, -1), (y2, x1, -1), (y2, x2, 1):
        marks.index_put_((ignored.images, y, x), marks.new_tensor(sign), accumulate=True)
    x, y = torch.minimum((priors.table[:, :2] / stride).long(), extent).T
    return (marks.cumsum(1).cumsum(2)[:, y, x] < 0.5).float()
