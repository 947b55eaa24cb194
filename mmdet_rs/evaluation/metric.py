"""``evaluate`` as an mmengine metric."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..common.errors import UserError
from ..formats.records import Collection, Objects, Scene
from ..geometry.boxes import to_corners
from ..geometry.windows import Window
from ..tiling.merge import merge_windows
from .protocols import find_protocol
from .scores import evaluate


@dataclass
class _Sample:
    """One sample's truth and predictions. Without a ``window``, the sample is scored alone."""

    scene: Scene
    window: Window | None
    found: Objects
    oriented: bool


@METRICS.register_module()
class RSMetric(BaseMetric):
    """AP for horizontal or oriented boxes. The truth comes with the samples, so it needs no label file.

    Windows from ``RSDataset`` are merged and scored as whole scenes. Samples from any other data set are scored
    one by one against their ``gt_instances``, which must be in the original image's pixels.

    Args:
        protocol: ``tiny``, ``coco`` or ``dota``.
        oriented: Whether to compare polygons; by default, when predictions and labels are both oriented.
        all_points: Integrate the whole precision envelope instead of sampling it.
        classwise: Also return ``AP50_<class>`` for each class.
    """

    default_prefix = "rs"

    def __init__(
        self,
        protocol: str = "tiny",
        oriented: bool | None = None,
        all_points: bool = False,
        classwise: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.protocol, self.oriented, self.classwise = find_protocol(protocol, all_points), oriented, classwise
        self._scenes: dict[tuple, Scene] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        # Exactly one result a sample: that is how mmengine drops the repeats that pad a distributed run.
        for sample in data_samples:
            predicted = sample["pred_instances"]
            found = _objects(predicted)
            found = found[np.isfinite(found.corners).all((1, 2)) & np.isfinite(found.scores)]
            if len(found) < len(predicted["labels"]):
                print_log(
                    "RSMetric left out predictions that are not finite numbers.", "current", level=logging.WARNING
                )
            if "scene" in sample:
                # Loader workers send a copy of the scene with every window; keep one.
                scene = sample["scene"]
                scene, window = self._scenes.setdefault(_identity(scene), scene), Window(*sample["window"])
            else:
                scene, window = self._own_scene(sample), None
            self.results.append(_Sample(scene, window, found, _array(predicted["bboxes"]).shape[-1] != 4))

    def evaluate(self, size: int) -> dict:
        self._scenes.clear()
        return super().evaluate(size)

    def compute_metrics(self, results: list[_Sample]) -> dict[str, float]:
        groups: dict[object, dict[Window | None, _Sample]] = {}
        for index, sample in enumerate(results):
            groups.setdefault(_identity(sample.scene) if sample.window else index, {})[sample.window] = sample
        labelled, detected = [], []
        for index, windows in enumerate(groups.values()):
            first = next(iter(windows.values()))
            scene, found = first.scene, first.found
            if first.window:
                parts = [(place, sample.found) for place, sample in windows.items() if place]
                bounds = np.max([place.bounds for place, _ in parts], 0)
                found = merge_windows(parts, scene.size or (bounds[2], bounds[3]), first.oriented)
            labelled.append(replace(scene, name=f"{index}:{scene.name}"))
            detected.append(replace(labelled[-1], objects=found))

        classes = tuple((self.dataset_meta or {}).get("classes") or ())
        count = 1 + max((scene.objects.labels.max(initial=-1) for scene in labelled + detected), default=-1)
        classes += tuple(f"class {label}" for label in range(len(classes), count))
        scores = evaluate(Collection(classes, labelled), Collection(classes, detected), self.protocol, self.oriented)
        if not all(sample.window for sample in results):
            scores.unit = "tile"
        print_log(" ".join([scores.statement, *scores.notes]), "current")
        summary = scores.to_dict()
        metrics = {key: value for key, value in summary.items() if isinstance(value, float)}
        if self.classwise:
            metrics |= {f"AP50_{name}": values["AP50"] for name, values in summary["per_class"].items()}
        return metrics

    def _own_scene(self, sample: dict) -> Scene:
        if "bboxes" not in sample.get("gt_instances", {}):
            raise UserError("RSMetric got a sample with no labels; add LoadAnnotations to the test pipeline")
        parts = [_objects(sample["gt_instances"])]
        if "bboxes" in sample.get("ignored_instances", {}):
            # mmdet has one flag for both: VOC-style sets mean difficult objects by it, and COCO-style sets crowds.
            voc = self.protocol.voc
            parts.append(_objects(sample["ignored_instances"], difficult=voc, crowd=not voc))
        number = sample.get("img_id")
        name = str(sample.get("img_path", ""))
        return Scene(name, Objects.concatenate(parts), id=number if isinstance(number, int) else None)


def _identity(scene: Scene) -> tuple:
    return scene.name, scene.path


def _objects(instances: dict, difficult: bool = False, crowd: bool = False) -> Objects:
    boxes = _array(instances["bboxes"])
    corners = boxes if boxes.shape[-1] == 8 else to_corners(boxes)
    scores = _array(instances["scores"]) if "scores" in instances else np.nan
    return Objects.of(corners, _array(instances["labels"]), scores, difficult, crowd)


def _array(values: Any) -> np.ndarray:
    """A tensor, or any of mmdet's box types, as float64."""
    return getattr(values, "tensor", values).detach().cpu().double().numpy()
