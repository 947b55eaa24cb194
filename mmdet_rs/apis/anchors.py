"""Anchors for a data set, as training would fit them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..formats import read_labels
from ..geometry.anchors import Fit, default_anchors, fit_anchors
from ..geometry.boxes import box_sides, fit_boxes
from ..raster import Raster

STRIDES = [4, 8, 16, 32]


@dataclass(frozen=True)
class Anchors:
    """The fit of the default anchors and of the chosen ones, to ``count`` objects."""

    strides: list[int]
    count: int
    before: Fit
    after: Fit


def anchors(
    data: str | Path,
    *,
    resize: int | None = None,
    oriented: bool = False,
    per_level: int = 3,
    seed: int = 0,
    **reading: Any,
) -> Anchors:
    """Cluster a data set's box sizes by K-means++.

    Args:
        resize: Measure boxes as they are once each image is fitted to this side.
        reading: Options of ``read_labels``.
    """
    sizes = [np.zeros((0, 2))]
    for scene in read_labels(data, oriented=oriented, **reading).scenes:
        zoom = 1.0
        if resize and len(scene.objects):
            if not (scene.size or scene.path):
                raise UserError(f"{data}: {scene.name} has no image to take a size from; drop --resize")
            zoom = resize / max(scene.size or _image_size(scene.path))
        sizes.append(box_sides(fit_boxes(scene.objects.corners[~scene.objects.crowd] * zoom, oriented)))
    boxes = np.concatenate(sizes)
    try:
        return Anchors(STRIDES, len(boxes), *fit_anchors(boxes, default_anchors(STRIDES, per_level), STRIDES, seed))
    except ValueError as error:
        raise UserError(f"{data}: {error}; label more objects, or lower --per-level") from error


def _image_size(path: Any) -> tuple[int, int]:
    with Raster(path) as raster:
        return raster.width, raster.height
