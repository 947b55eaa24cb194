"""Training samples composed straight from scenes, with one warp for each part.

Transforms here give ``img``, and ``corners``, ``labels`` and ``ignored`` for its objects.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ..geometry.boxes import to_corners
from ..geometry.windows import Window
from ..raster import FILL
from ..tiling.crop import crop_objects
from .rs_dataset import RSDataset
from .sampling import Spot, View

_QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])


class Placement(NamedTuple):
    """A scene's point ``p`` lands at ``linear @ p + shift``, and shows inside ``cell`` (x1, y1, x2, y2)."""

    scene: int
    linear: np.ndarray
    shift: np.ndarray
    cell: Sequence[int]


def render(dataset: RSDataset, placements: Iterable[Placement], size: int) -> dict[str, Any]:
    """Draw placements on a square of side ``size``."""
    image = np.full((size, size, len(dataset.scaling.low)), FILL, np.uint8)
    found = [(np.zeros((0, 4, 2)), np.zeros(0, np.int64), np.zeros(0, bool))]
    for index, linear, shift, cell in placements:
        raster, objects = dataset.imagery.rasters[index], dataset.scenes[index].objects
        outline = to_corners(np.array([[0, 0, raster.width, raster.height]]))[0] @ linear.T + shift
        x1, y1 = np.maximum(np.maximum(cell[:2], outline.min(0).round()), 0).astype(int).tolist()
        x2, y2 = np.minimum(np.minimum(cell[2:], outline.max(0).round()), size).astype(int).tolist()
        source = (to_corners(np.array([[x1, y1, x2, y2]]))[0] - shift) @ np.linalg.inv(linear).T
        low = np.maximum(source.min(0) - 2, 0).astype(int)
        high = np.minimum(source.max(0) + 3, (raster.width, raster.height)).astype(int)
        if x2 <= x1 or y2 <= y1 or (high <= low).any():
            continue
        patch, covered = dataset.imagery.patch(index, Window(*low.tolist(), *(high - low).tolist()))
        to_cell = linear * (covered.width / patch.shape[1], covered.height / patch.shape[0])
        # OpenCV counts from pixel centres, and boxes from pixel corners.
        origin = linear @ covered[:2] + shift - (x1, y1) + to_cell.sum(1) / 2 - 0.5
        _warp(patch, np.column_stack([to_cell, origin]), image[y1:y2, x1:x2])

        near = dataset.objects_near(index, low, high)
        corners = objects.corners[near] @ linear.T + shift
        rows, corners, whole = crop_objects(corners, (x1, y1, x2, y2), dataset.oriented)
        rows = near[rows]
        found.append((corners, objects.labels[rows], ~whole | objects.difficult[rows] | objects.crowd[rows]))
    corners, labels, ignored = (np.concatenate(column) for column in zip(*found))
    return {"img": image, "corners": corners, "labels": labels, "ignored": ignored}


def _warp(patch: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, patch.shape[2], 4):  # OpenCV's fill value has at most four bands.
        part = patch[..., first : first + 4]
        warped = cv2.warpAffine(part, matrix, out.shape[1::-1], flags=cv2.INTER_LINEAR, borderValue=(FILL,) * 4)
        out[..., first : first + 4] = warped.reshape(*out.shape[:2], -1)


@TRANSFORMS.register_module()
class PackedMosaic(BaseTransform):
    """Fills each cell of a random grid with its own scene, scaled, flipped and turned about an object.

    Args:
        cells: Cells along each side.
        scale: The range of each part's scale.
        turn: Whether to turn parts by quarters and flip them.
        any_angle: For oriented boxes, the share of parts that are turned by any angle.
        calm: The last share of training, in which parts stay upright and are scaled by ``calm_scale``. The model
            then learns what does have a direction: shadows, a radar's range, a labelling tool's half pixel.
    """

    reads_scenes = True

    def __init__(
        self,
        cells: int = 2,
        scale: Sequence[float] = (0.7, 1.5),
        turn: bool = True,
        any_angle: float = 0.5,
        calm: float = 0.15,
        calm_scale: Sequence[float] = (0.9, 1.15),
    ) -> None:
        self.cells, self.any_angle, self.calm = cells, any_angle, calm
        self.phases = (scale, turn), (calm_scale, False)

    def transform(self, results: dict) -> dict:
        dataset, size = results["dataset"], results["dataset"].size
        count, phase = self.cells, self.phases[dataset.progress.item() >= 1 - self.calm]
        cuts = (np.arange(1, count) + np.random.uniform(-0.35, 0.35, (2, count - 1))) * size / count
        xs, ys = ([0, *axis, size] for axis in cuts.astype(int).tolist())
        cells = [(x1, y1, x2, y2) for x1, x2 in itertools.pairwise(xs) for y1, y2 in itertools.pairwise(ys)]
        spots = [dataset.spots.own(results["view"]), *(dataset.spots.any() for _ in cells[1:])]
        order = np.random.permutation(len(cells))
        placements = [self._place(dataset, spot, cells[index], *phase) for spot, index in zip(spots, order)]
        return {**results, **render(dataset, placements, size)}

    def _place(
        self, dataset: RSDataset, spot: Spot, cell: Sequence[int], scale: Sequence[float], turn: bool
    ) -> Placement:
        linear = np.eye(2) * dataset.imagery.zooms[spot.scene] * math.exp(np.random.uniform(*np.log(scale)))
        if turn:
            quarters = np.linalg.matrix_power(_QUARTER_TURN, np.random.randint(4))
            linear = quarters @ linear * (1, 1 - 2 * np.random.randint(2))
        if turn and dataset.turnable[spot.scene] and np.random.random() < self.any_angle:
            angle = np.random.uniform(-math.pi / 4, math.pi / 4)
            linear = (math.cos(angle) * np.eye(2) + math.sin(angle) * _QUARTER_TURN) @ linear
        start, end = np.array(cell[:2]), np.array(cell[2:])
        shift = start + np.random.uniform(0.15, 0.85, 2) * (end - start) - linear @ spot.point
        # Slide the scene to cover the cell or, if it is the smaller, to lie inside it.
        raster = dataset.imagery.rasters[spot.scene]
        reach = linear * (raster.width, raster.height)
        limits = start - reach.clip(max=0).sum(1), end - reach.clip(min=0).sum(1)
        return Placement(spot.scene, linear, shift.clip(np.minimum(*limits), np.maximum(*limits)), cell)


@TRANSFORMS.register_module()
class YOLOv7Mosaic(BaseTransform):
    """YOLOv7's augmentation: four or nine images side by side, scaled and shifted as one, then mixup and flips.

    Args:
        mosaic: False shows one image, as it is but for flips.
        nine: The share of mosaics that have nine images.
        scale: The range of the mosaic's scale.
        translate: The greatest shift, as a share of the input's side.
        mixup: The share of samples blended with a second mosaic.
        flip: The odds of a horizontal and of a vertical flip.
    """

    reads_scenes = True

    def __init__(
        self,
        mosaic: bool = True,
        nine: float = 0.2,
        scale: Sequence[float] = (0.1, 2.0),
        translate: float = 0.2,
        mixup: float = 0.15,
        flip: Sequence[float] = (0.5, 0.0),
    ) -> None:
        self.mosaic, self.nine, self.scale, self.translate = mosaic, nine, scale, translate
        self.mixup, self.flip = mixup, flip

    def transform(self, results: dict) -> dict:
        dataset = results["dataset"]
        sample = self._compose(dataset, results["view"])
        if self.mosaic and np.random.random() < self.mixup:
            other, share = self._compose(dataset, dataset.spots.uniform()), np.random.beta(8, 8)
            image = cv2.addWeighted(sample["img"], share, other["img"], 1 - share, 0).reshape(sample["img"].shape)
            sample = {key: np.concatenate([sample[key], other[key]]) for key in ("corners", "labels", "ignored")}
            sample["img"] = image
        return {**results, **sample}

    def _compose(self, dataset: RSDataset, view: View) -> dict[str, Any]:
        size = dataset.size or 0
        count = 1 if not self.mosaic else 3 if np.random.random() < self.nine else 2
        views = [view, *(dataset.spots.uniform() for _ in range(count * count - 1))]
        np.random.shuffle(views)
        signs = np.where(np.random.random(2) < np.array(self.flip), -1, 1)
        scale, centre = 1.0, np.full(2, size / 2)
        if self.mosaic:
            scale = np.random.uniform(self.scale[0], self.scale[1])
            centre += np.random.uniform(-self.translate, self.translate, 2) * size
        # The images meet at a random point of a canvas twice the input's side, whose middle goes to ``centre``.
        joint = np.random.uniform(-0.5, 0.5, 2) * size * self.mosaic - (count % 2) * size / 2
        placements = []
        for (index, window), slot in zip(views, itertools.product(range(-(count // 2), (count + 1) // 2), repeat=2)):
            zoom = dataset.imagery.zooms[index]
            extent = np.array(window[2:]) * zoom
            start = joint + np.where(np.array(slot) < 0, -extent, np.array(slot) * size)
            shown = np.clip([start, start + extent], -size, size) * scale * signs + centre
            cell = np.sort(shown, axis=0).ravel().round().astype(int).tolist()
            shift = (start - np.array(window[:2]) * zoom) * scale * signs + centre
            placements.append(Placement(index, np.diag(signs * zoom * scale), shift, cell))
        return render(dataset, placements, size)
