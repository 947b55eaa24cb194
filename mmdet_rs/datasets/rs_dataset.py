"""An mmdet data set over whatever labels and rasters the user has."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from torch.utils.data import Dataset, get_worker_info

from ..common.errors import UserError
from ..formats import Collection, Objects, match_classes
from ..geometry.boxes import box_sides, fit_boxes, is_horizontal
from ..raster import Raster, Scaling, fit_scaling
from ..tiling.crop import crop_objects
from ..tiling.grid import default_overlap
from ..tiling.views import input_zoom, zoomed_grid
from .imagery import Imagery
from .sampling import SpotSampler, View
from .selection import load_part


@DATASETS.register_module()
class RSDataset(Dataset):
    """Labels in any supported format, with windows read straight from their scenes.

    It suits mmdet's stock pipelines, in which it takes the place of ``LoadImageFromFile`` and supplies ``instances``
    for ``LoadAnnotations``, and it suits the mosaics of this package, which choose their own pixels.

    Args:
        data_root: A folder or label file.
        split: ``train``, ``val`` or ``test``: published, or else drawn in ``split_ratios`` with ``split_seed``.
            None uses everything.
        format, class_column, aoi: How to read the labels; see ``read_labels``.
        class_map: Keeps only these classes, as ``{name in the files: name to use}``, and only images that hold one.
        size_range: Objects whose ``sqrt(w h)``, in the image's pixels, is outside this range are ignored.
        classes: Class names in the model's order; by default, those of the data. Labels are matched by name.
        size: The side of a window, in input pixels; None gives whole images as they are.
        resize: Fit each whole image to ``size`` instead of cutting windows.
        oriented: Whether boxes have an angle.
        bands: Bands to read, counted from 1.
        scaling: ``dict(low=, high=)``; by default fitted to this data.
        resolution: Metres a pixel to which georeferenced scenes are brought.
        largest: The longest object, in input pixels, which sets the overlap of windows.
        min_length: Small training sets repeat until an epoch has this many samples.
        balance: From 0 to 1, how far mosaics even out the classes.
        cache_mb: Megabytes of decoded images that each loading process may keep.
    """

    def __init__(
        self,
        data_root: str | Path,
        pipeline: Sequence[dict | Callable] = (),
        split: str | None = None,
        split_ratios: Sequence[float] = (0.8, 0.2, 0.0),
        split_seed: int = 0,
        format: str | None = None,
        class_column: str | None = None,
        aoi: str | None = None,
        class_map: dict[str, str] | None = None,
        size_range: Sequence[float] | None = None,
        classes: Sequence[str] | None = None,
        size: int | None = None,
        resize: bool = False,
        oriented: bool = False,
        bands: Sequence[int] | None = None,
        scaling: dict | None = None,
        resolution: float | None = None,
        largest: float | None = None,
        min_length: int = 0,
        balance: float = 0.5,
        cache_mb: int = 1000,
        test_mode: bool = False,
        lazy_init: bool = False,
    ) -> None:
        self.data_root, self.classes, self.test_mode = str(data_root), tuple(classes or ()), test_mode
        reading = {"format": format, "class_column": class_column, "aoi": aoi, "oriented": oriented}
        self._selection = reading, split, split_ratios, split_seed, class_map, size_range
        self.size, self.resize, self.oriented, self.bands = size, resize, oriented, bands
        self._scaling = Scaling(tuple(scaling["low"]), tuple(scaling["high"])) if scaling else None
        self.resolution, self.largest = resolution, largest
        self.min_length, self.balance, self.cache_mb = min_length, balance, cache_mb
        names = [step.get("type", "") if isinstance(step, dict) else "" for step in pipeline]
        self.pipeline = Compose([s for s, name in zip(pipeline, names) if not str(name).endswith("LoadImageFromFile")])
        # The share of training that is done and the epoch's seed, in memory that loader workers see too.
        self.progress = torch.zeros(1).share_memory_()
        self.epoch_seed, self._seed_in_use = torch.tensor(-1).share_memory_(), -1
        self.views: list[View] = []
        self._trees: dict[int, shapely.STRtree] = {}
        if not lazy_init:
            self.full_init()

    @property
    def metainfo(self) -> dict:
        return {"classes": self.classes}

    def full_init(self) -> None:
        """Read the labels and the images' headers."""
        if self.views:
            return
        labels = load_part(self.data_root, *self._selection)
        self.labels: Collection = match_classes(labels, self.classes) if self.classes else labels
        self.classes, self.scenes = self.labels.classes, self.labels.scenes
        rasters = [Raster(scene.path, self.bands) for scene in self.scenes if scene.path]
        self.scaling = self._scaling or fit_scaling(rasters)
        for raster in {(raster.count, raster.dtype): raster for raster in rasters}.values():
            self.scaling.check(raster)
        if self.resolution is None and self.size and not self.resize and not self.test_mode:
            known = sorted(raster.resolution for raster in rasters if raster.resolution)
            self.resolution = known[len(known) // 2] if known else None
        zooms = np.array([input_zoom(raster, self.size or 0, self.resize, self.resolution) for raster in rasters])
        self.imagery = Imagery(self.scenes, rasters, zooms, self.scaling, self.cache_mb << 20)
        overlap = default_overlap(self.size, self.largest) if self.size and self.test_mode else 0
        for index, (scene, raster, zoom) in enumerate(zip(self.scenes, rasters, zooms)):
            side = self.size or max(raster.width, raster.height) * max(zoom, 1)
            windows = zoomed_grid(raster.width, raster.height, int(side), overlap, zoom, scene.region)
            self.views += [View(index, window) for window in windows]
            raster.close()
        if not self.test_mode:
            self.spots = SpotSampler(self.scenes, self.views, self.imagery, self.balance)
            self.turnable = self._turnable()

    def _turnable(self) -> list[bool]:
        """Which scenes may be turned by any angle: not those with a class that is always labelled upright."""
        objects = Objects.concatenate([scene.objects for scene in self.scenes])
        counts = np.bincount(objects.labels, minlength=len(self.classes))
        upright = np.bincount(objects.labels, is_horizontal(objects.corners), len(counts)) > 0.9 * counts
        return [self.oriented and not upright[scene.objects.labels].any() for scene in self.scenes]

    def object_sizes(self) -> np.ndarray:
        """``(n, 2)`` sides of the objects in input pixels: long and short if oriented, else width and height."""
        corners = [scene.objects.corners[~scene.objects.crowd] * z for scene, z in zip(self.scenes, self.imagery.zooms)]
        return box_sides(fit_boxes(np.concatenate(corners), self.oriented))

    def objects_near(self, index: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The rows of a scene's objects that may touch the rectangle from ``low`` to ``high``."""
        corners = self.scenes[index].objects.corners
        if len(corners) < 500:
            return np.arange(len(corners))
        if index not in self._trees:
            self._trees[index] = shapely.STRtree(shapely.box(*fit_boxes(corners, oriented=False).T))
        return np.sort(self._trees[index].query(shapely.box(*low, *high)))

    def __len__(self) -> int:
        self.full_init()
        return len(self.views) if self.test_mode else max(len(self.views), self.min_length)

    def get_data_info(self, index: int) -> dict[str, Any]:
        """What is known of an item without reading it. Test items carry their scene, for ``RSMetric``."""
        scene_index, window = self.views[index % len(self.views)]
        scene = self.scenes[scene_index]
        info = {"img_id": index, "img_path": str(scene.path), "width": window.width, "height": window.height}
        return {**info, "sample_idx": index, "scene": scene, "scene_index": scene_index, "window": tuple(window)}

    def __getitem__(self, index: int) -> Any:
        self.full_init()
        if not 0 <= index < len(self):
            raise IndexError(index)
        self._seed_worker()
        for _ in range(100):  # Stock transforms return None to ask for another sample.
            results = {**self.get_data_info(index), "dataset": self, "view": self.views[index % len(self.views)]}
            if not (self.pipeline.transforms and getattr(self.pipeline.transforms[0], "reads_scenes", False)):
                results.update(self._load(results["view"]))
            if (sample := self.pipeline(results)) is not None or self.test_mode:
                return sample
            index = np.random.randint(len(self))
        raise UserError(f"{self.data_root}: the pipeline rejected 100 samples in a row; check its filters")

    def _seed_worker(self) -> None:
        """mmengine gives a worker one seed for the whole run, so a restarted one would repeat its random choices."""
        if (worker := get_worker_info()) and (seed := int(self.epoch_seed)) != self._seed_in_use:
            self._seed_in_use = seed
            np.random.seed([seed, worker.id])
            random.seed(np.random.random())

    def _load(self, view: View) -> dict[str, Any]:
        """What ``LoadImageFromFile`` and an annotation file would give."""
        window, objects = view.window, self.scenes[view.scene].objects
        image = self.imagery.read(view.scene, window, self.imagery.zooms[view.scene])
        scale = image.shape[1] / window.width, image.shape[0] / window.height
        objects = objects[self.objects_near(view.scene, *np.reshape(window.bounds, (2, 2)))]
        rows, corners, whole = crop_objects(objects.corners, window.bounds, self.oriented)
        # mmdet keeps the truth of test images in their original pixels.
        corners = (corners - window[:2]) * (1 if self.test_mode else scale)
        boxes = corners.reshape(-1, 8) if self.oriented else fit_boxes(corners, oriented=False)
        ignored = ~whole | objects.difficult[rows] | objects.crowd[rows]
        instances = [
            {"bbox": box, "bbox_label": label, "ignore_flag": int(ignore)}
            for box, label, ignore in zip(boxes.tolist(), objects.labels[rows].tolist(), ignored)
        ]
        shapes = {"img_shape": image.shape[:2], "ori_shape": (window.height, window.width), "scale_factor": scale}
        return {"img": image, "instances": instances, **shapes}
