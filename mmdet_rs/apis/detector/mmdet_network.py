"""Any mmdet detector, run through its own preprocessor and ``test_step``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures.bbox import get_box_tensor
from mmengine import DefaultScope
from mmengine.dataset import Compose, pseudo_collate

from ...common.console import say
from ...common.errors import UserError
from ...engine.card import Card
from ...raster import Scaling
from .network import Boxes, Network
from .torch_network import mean_activation

_DEFAULT_SIZE = 1024
# Configs for everyday photographs keep 100 boxes an image; one window of a car park holds more.
_MOST_BOXES = 3000


class MmdetNetwork(Network):
    """Weights with a card take windows as they are. Others get their config's test pipeline, as in mmdet itself."""

    multiple = 1  # The model's preprocessor pads.

    def __init__(self, model: Any, weights: Any, path: str | Path) -> None:
        self.model = model
        self.scope = weights.config.get("default_scope") or "mmdet"
        dataset = _test_dataset(weights.config)
        steps = [] if weights.card else [step for step in dataset.get("pipeline", [])[1:-1] if not _loads(step)]
        with DefaultScope.overwrite_default_scope(self.scope):
            self.pipeline = Compose([{"type": "mmdet.LoadImageFromNDArray"}, *steps, {"type": "mmdet.PackDetInputs"}])
            self.card = weights.card or self._card(weights, dataset, steps, path)
        self.settings = list(_test_settings(model))
        for settings in self.settings:
            if "nms" in settings and not any("mask" in key for key in settings):  # So many masks would fill memory.
                for cap in "nms_pre", "max_per_img":
                    if 0 < (settings.get(cap) or 0) < _MOST_BOXES:
                        settings[cap] = _MOST_BOXES
        self.caps = {settings.get("max_per_img") for settings in self.settings} - {None}

    def detect(self, images: np.ndarray, score: float) -> list[Boxes]:
        for settings in self.settings:
            if "score_thr" in settings:
                settings["score_thr"] = score
        with torch.no_grad():
            samples = self.model.test_step(self._batch(images))
        return [self._boxes(sample.pred_instances, score) for sample in samples]

    @torch.no_grad()
    def activation(self, image: np.ndarray, level: int) -> np.ndarray:
        data = self.model.data_preprocessor(self._batch(image[None]))
        heat = mean_activation(self.model.extract_feat(data["inputs"]), level, data["inputs"].shape[2:])
        sample = data["data_samples"][0]
        width, height = np.round(np.multiply(image.shape[1::-1], sample.scale_factor)).astype(int)
        return cv2.resize(heat[:height, :width], image.shape[1::-1])

    def _batch(self, images: np.ndarray) -> dict[str, Any]:
        ordered = images[..., ::-1] if images.shape[3] == 3 else images  # mmdet's pipelines take BGR.
        start = {"img_id": 0, "scale_factor": (1.0, 1.0)}
        return pseudo_collate([self.pipeline({**start, "img": np.ascontiguousarray(image)}) for image in ordered])

    def _boxes(self, instances: Any, score: float) -> Boxes:
        found = instances[instances.scores >= score]
        if len(found) in self.caps:
            self.caps.remove(len(found))
            say(f"warning: a window reached the config's max_per_img={len(found)}; raise it, or use a smaller --size")
        return (
            get_box_tensor(found.bboxes).float().cpu().numpy(),
            found.scores.cpu().numpy(),
            found.labels.cpu().numpy(),
        )

    def _card(self, weights: Any, dataset: dict, steps: list[dict], path: str | Path) -> Card:
        """Images up to the pipeline's scale go in whole; larger ones in windows that it leaves at their own size."""
        kind = DATASETS.get(dataset["type"]) if isinstance(dataset.get("type"), str) else None
        classes = (
            (weights.meta.get("dataset_meta") or {}).get("classes")
            or weights.meta.get("CLASSES")
            or dataset.get("classes")
            or (dataset.get("metainfo") or {}).get("classes")
            or getattr(kind, "METAINFO", {}).get("classes")
        )
        heads = [module.num_classes for module in self.model.modules() if getattr(module, "num_classes", None)]
        if not classes or (heads and len(classes) not in heads):
            raise UserError(
                f"{path}: neither it nor its config names the model's classes; "
                "set metainfo=dict(classes=...) on the config's test_dataloader.dataset"
            )
        scale = np.ravel(next((step["scale"] for step in steps if step.get("scale")), _DEFAULT_SIZE))
        self.whole_up_to = int(scale.max())
        with torch.no_grad():
            (blank,) = self.model.test_step(self._batch(np.zeros((1, 128, 128, 3), np.uint8)))
        oriented = get_box_tensor(blank.pred_instances.bboxes).shape[1] == 5
        return Card(tuple(classes), int(scale.min()), False, oriented, Scaling.plain())


def _test_dataset(config: dict) -> dict:
    dataset = (config.get("test_dataloader") or config.get("val_dataloader") or {}).get("dataset", {})
    while "dataset" in dataset or "datasets" in dataset:
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    return dataset


def _loads(step: dict) -> bool:
    """Whether a step is about labels, which prediction has none of."""
    return any(word in str(step["type"]) for word in ("Annotations", "ConvertBoxType"))


def _test_settings(model: Any) -> Iterator[dict]:
    """The ``test_cfg`` of each part that gives final boxes."""
    for name, module in model.named_modules():
        if isinstance(getattr(module, "test_cfg", None), dict) and not name.startswith("rpn_head"):
            yield module.test_cfg
