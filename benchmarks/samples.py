"""Making training samples: the mosaic loaders, and the choice of positives among 2,000 objects.

Loaders give 640 px samples of NWPU VHR-10 in one process on one thread, as a loader's worker does, once their caches
of decoded images are full. Ours are set beside mmyolo's YOLOv7 pipeline and mmdet's ``CachedMosaic`` with the affine,
colour and flip steps that follow it. Assigners get one 640 px image with the same boxes of 4 to 24 px, predictions
for the same 8,400 cells, and all cores. mmyolo's YOLOv7 assigner is timed with its losses, and so is ours.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .harness import Row, Timing, in_peer, measure, report
from .recipes import Data, coco_dataset, mmyolo_config, nwpu, our_config

SIZE, STRIDES, OBJECTS, CLASSES = 640, (8, 16, 32), 2000, 10
SAMPLES = 20  # in one timed run


def time_loader(dataset: Any, warmup: int) -> Timing:
    import cv2

    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    np.random.seed(0)

    def load() -> None:
        for index in np.random.randint(len(dataset), size=SAMPLES).tolist():
            dataset[index]

    return measure(load, warmup=warmup) / SAMPLES


def our_loader(data: Data, name: str) -> Timing:
    config = our_config(name, data, SIZE)
    from mmdet.registry import DATASETS

    return time_loader(DATASETS.build(config.train_dataloader.dataset), warmup=20)


def mmyolo_loader(data: Data) -> Timing:
    config = mmyolo_config(data)
    from mmyolo.registry import DATASETS

    steps = {step.type: step for step in config.train_dataloader.dataset.pipeline}
    for mosaic, _ in steps["RandomChoice"].transforms:  # those inside its mixup fail with the cache
        mosaic["use_cached"] = True
    return time_loader(DATASETS.build(config.train_dataloader.dataset), warmup=2)


def mmdet_loader(data: Data) -> Timing:
    from mmdet.datasets import CocoDataset
    from mmengine import init_default_scope

    init_default_scope("mmdet")
    pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations", with_bbox=True),
        dict(type="CachedMosaic", img_scale=(SIZE, SIZE)),
        dict(type="RandomAffine", scaling_ratio_range=(0.7, 1.5), border=(-SIZE // 2, -SIZE // 2)),
        dict(type="YOLOXHSVRandomAug"),
        dict(type="RandomFlip", prob=0.5),
        dict(type="PackDetInputs"),
    ]
    return time_loader(CocoDataset(**coco_dataset(data), pipeline=pipeline), warmup=2)


def draw(anchors: int, channels: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Boxes, labels and a head's maps, the same in every environment."""
    rng = np.random.default_rng(0)
    centres, sides = rng.uniform(12, SIZE - 12, (OBJECTS, 2)), rng.uniform(4, 24, (OBJECTS, 2))
    boxes = torch.from_numpy(np.hstack([centres - sides / 2, centres + sides / 2])).float()
    labels = torch.from_numpy(rng.integers(CLASSES, size=OBJECTS))
    shapes = [(1, anchors * channels, SIZE // stride, SIZE // stride) for stride in STRIDES]
    return boxes, labels, [torch.from_numpy(rng.normal(0, 0.5, shape)).float() for shape in shapes]


def _time(works: dict[Any, Callable[[], object]]) -> dict[Any, Timing]:
    """Work that takes many seconds is run only once."""
    firsts = {name: measure(work, repeats=1, warmup=0) for name, work in works.items()}
    quick = {name: work for name, work in works.items() if firsts[name].median < 10}
    return firsts | {name: measure(work, repeats=15, warmup=0, seconds=1) for name, work in quick.items()}


def our_assigners(data: Data) -> dict[str, Timing]:
    config = our_config("yolov7-l_dota", data, SIZE)
    from mmdet.registry import MODELS

    from mmdet_rs.models.task_modules.assigners import assign_aligned, assign_atss
    from mmdet_rs.models.task_modules.structures import Targets

    head = MODELS.build(config.model.bbox_head)
    boxes, labels, maps = draw(3, 5 + CLASSES)
    targets, counted = Targets(boxes, labels, torch.zeros_like(labels)), torch.ones(1, 3 * 8400)
    config.model.bbox_head.prior_generator.base_sizes = [[(2 * stride, 2 * stride)] for stride in STRIDES]
    outputs = MODELS.build(config.model.bbox_head).outputs(draw(1, 5 + CLASSES)[2])
    works = {
        "YOLOv7's assignment and losses": lambda: head.objective(head.outputs(maps), targets, counted),
        "ATSS assignment": lambda: assign_atss(outputs, targets),
        "Task-aligned assignment": lambda: assign_aligned(outputs, targets, ngwd_weight=0.3),
    }
    return _time(works)


def peer_assigners(data: Data) -> dict[tuple[str, str], Timing]:
    config = mmyolo_config(data)
    from mmdet.models.task_modules import ATSSAssigner, TaskAlignedAssigner
    from mmengine.structures import InstanceData
    from mmyolo.models.task_modules.assigners import BatchATSSAssigner, BatchTaskAlignedAssigner
    from mmyolo.registry import MODELS

    head = MODELS.build(config.model.bbox_head)
    boxes, labels, maps = draw(3, 5 + CLASSES)
    parts = [level.unflatten(1, (3, -1)).split([4, 1, CLASSES], dim=2) for level in maps]
    codes, confidences, logits = ([part.flatten(1, 2) for part in column] for column in zip(*parts))
    table = torch.cat([torch.zeros(OBJECTS, 1), labels[:, None], boxes], dim=1)
    metas = [{"batch_input_shape": (SIZE, SIZE)}]

    grids = [torch.cartesian_prod(*[torch.arange(stride / 2, SIZE, stride)] * 2).flip(1) for stride in STRIDES]
    points, counts = torch.cat(grids), [len(grid) for grid in grids]
    strides = torch.tensor(STRIDES).repeat_interleave(torch.tensor(counts))[:, None].float()
    values = torch.cat([level.flatten(2)[0].T for level in draw(1, 5 + CLASSES)[2]])
    centres, reach = points + (2 * values[:, :2].sigmoid() - 1) * strides, (2 * values[:, 2:4].sigmoid()) ** 2 * strides
    found, scores = torch.cat([centres - reach, centres + reach], 1), values[:, 5:].sigmoid()
    anchors, cells = torch.cat([points - strides, points + strides], 1), torch.cat([points, strides, strides], 1)
    predicted, truth = (
        InstanceData(priors=anchors, bboxes=found, scores=scores),
        InstanceData(bboxes=boxes, labels=labels),
    )
    batch = labels[None, :, None], boxes[None], torch.ones(1, OBJECTS, 1)
    atss, aligned = BatchATSSAssigner(CLASSES), BatchTaskAlignedAssigner(CLASSES, topk=10, alpha=0.5)
    overlaps = {"iou_calculator": {"type": "mmdet.BboxOverlaps2D"}}
    their_atss, their_aligned = ATSSAssigner(9, **overlaps), TaskAlignedAssigner(10, **overlaps)
    works = {
        ("YOLOv7's assignment and losses", "mmyolo"): lambda: head.loss_by_feat(
            logits, codes, confidences, table.clone(), metas
        ),
        ("ATSS assignment", "mmdet"): lambda: their_atss.assign(predicted, counts, truth),
        ("ATSS assignment", "mmyolo"): lambda: atss(found[None], cells, counts, *batch),
        ("Task-aligned assignment", "mmdet"): lambda: their_aligned.assign(predicted, truth, alpha=0.5),
        ("Task-aligned assignment", "mmyolo"): lambda: aligned(found[None], scores[None], cells, *batch),
    }
    return _time(works)


def rows() -> Iterator[Row]:
    with nwpu() as data:
        loaders = {"mmyolo": in_peer("mmyolo", mmyolo_loader, data), "mmdet": in_peer("compiled", mmdet_loader, data)}
        for work, name in ("YOLOv7's mosaic and mixup", "yolov7-l_dota"), ("The default mosaic", "dcn-yolo-n"):
            ours = in_peer(None, our_loader, data, name)
            for peer, theirs in loaders.items():
                yield Row(f"{work}, one {SIZE} px sample", ours, peer, theirs, 2)
        assigners = in_peer(None, our_assigners, data)
        for (work, peer), theirs in in_peer("mmyolo", peer_assigners, data).items():
            yield Row(f"{work}, {OBJECTS:,} objects", assigners[work], peer, theirs, 2)


if __name__ == "__main__":
    report(rows())
