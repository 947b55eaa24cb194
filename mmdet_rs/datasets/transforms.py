"""The steps before and after a mosaic, and the test pipeline's one step."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from ..geometry.boxes import box_sides, fit_boxes
from ..geometry.windows import Window
from ..raster import Raster, Scaling
from ..tiling.views import input_zoom
from .imagery import read_input

MIN_SIDE = 1.0  # Objects that augmentation shrinks below this many pixels are ignored.


@TRANSFORMS.register_module()
class RandomColour(BaseTransform):
    """Random gains on hue, saturation and value. Images without three bands get the last alone, on every band."""

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        self.limits = np.array([hue, saturation, value])

    def transform(self, results: dict) -> dict:
        image = results["img"]
        levels = np.arange(256)[:, None] * (1 + np.random.uniform(-1, 1, 3) * self.limits)
        levels[:, 0] %= 180
        table = levels.clip(0, 255).astype(np.uint8)
        if image.shape[2] == 3:
            image = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table[:, None]), cv2.COLOR_HSV2BGR)
        else:
            image = cv2.LUT(image.reshape(len(image), -1), table[:, 2].copy()).reshape(image.shape)
        return {**results, "img": image}


@TRANSFORMS.register_module()
class PackMosaic(BaseTransform):
    """Turns a mosaic's corners into boxes, and packs it as mmdet's detectors expect."""

    def transform(self, results: dict) -> dict:
        image, boxes = results["img"], fit_boxes(results["corners"], results["dataset"].oriented)
        ignored = results["ignored"] | (box_sides(boxes).min(1) < MIN_SIDE)
        shape = image.shape[:2]
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
        sample.gt_instances, sample.ignored_instances = (
            InstanceData(bboxes=torch.from_numpy(boxes[rows]).float(), labels=torch.from_numpy(results["labels"][rows]))
            for rows in (~ignored, ignored)
        )
        return {"inputs": torch.from_numpy(image).permute(2, 0, 1), "data_samples": sample}


@TRANSFORMS.register_module()
class MatchTraining(BaseTransform):
    """Gives an image from mmdet's inference tools the bands, scaling and zoom of training.

    ``RSDataset`` has done this already for its own items. The arguments are as there.
    """

    def __init__(
        self,
        size: int = 640,
        resize: bool = False,
        bands: Sequence[int] | None = None,
        scaling: dict | None = None,
        resolution: float | None = None,
    ) -> None:
        self.size, self.resize, self.bands, self.resolution = size, resize, bands, resolution
        self.scaling = Scaling(tuple(scaling["low"]), tuple(scaling["high"])) if scaling else Scaling.plain()

    def transform(self, results: dict) -> dict:
        if "view" in results:
            return results
        source = results["img"]
        if results.get("img_path"):  # mmdet has read it as 8-bit colour, whatever it holds.
            source = results["img_path"]
        elif source.ndim == 3 and source.shape[2] == 3:
            source = source[..., ::-1]
        with Raster(source, self.bands) as raster:
            self.scaling.check(raster)
            zoom = input_zoom(raster, self.size, self.resize, self.resolution)
            image = read_input(raster, self.scaling, Window(0, 0, raster.width, raster.height), zoom)
        scale = image.shape[1] / raster.width, image.shape[0] / raster.height
        shapes = {"img_shape": image.shape[:2], "ori_shape": (raster.height, raster.width), "scale_factor": scale}
        return {**results, "img": image, **shapes}
