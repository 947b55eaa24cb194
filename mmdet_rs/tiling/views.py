"""How a scene meets the network: at what zoom, and through which windows. Training and prediction share this."""

import itertools
import math
from typing import Any

import numpy as np

from ..geometry.windows import Window
from ..raster import Raster
from .grid import grid

# Training jitters scale by more than this, so resampling would only blur.
SAME_RESOLUTION = 1.1


def input_zoom(raster: Raster, size: int, resize: bool, resolution: float | None) -> float:
    """Pixels of the network's input to one of the scene, for a model that works at ``resolution`` metres a pixel."""
    if resize:
        return size / max(raster.width, raster.height)
    if not (resolution and raster.resolution):
        return 1.0
    zoom = raster.resolution / resolution
    return 1.0 if max(zoom, 1 / zoom) <= SAME_RESOLUTION else zoom


def zoomed_grid(width: int, height: int, size: int, overlap: int, zoom: float, region: Any = None) -> list[Window]:
    """Windows that are ``size`` pixels wide once zoomed, and that touch the shapely ``region`` if one is given."""
    side = max(round(size / zoom), 2)
    windows = grid(width, height, side, min(math.ceil(overlap / zoom), side - 1))
    if region is None:
        return windows
    import shapely

    shapely.prepare(region)
    boxes = shapely.box(*np.array([window.bounds for window in windows]).T)
    return list(itertools.compress(windows, shapely.intersects(region, boxes)))
