"""Cutting a scene into tiles on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.records import Objects, Scene
from ..geometry.boxes import quad_area
from ..geometry.windows import Window
from ..raster import Raster
from ..raster.writing import write_window
from .crop import crop_objects

_SLIVER = 0.01  # square pixels; less would not survive the rounding of a label file


@dataclass(frozen=True)
class Tile:
    """A window to write. ``stem`` is its file's name, in DOTA's manner: ``scene__size__x___y``."""

    window: Window
    stem: str
    split: str | None


def cut(
    scene: Scene, raster: Raster, tiles: Sequence[Tile], paths: Sequence[Path], oriented: bool
) -> Iterator[Scene | None]:
    """Write each tile's image and yield its labels, or None for one that holds no valid pixel."""
    down = scene.objects.corners[..., 1]
    top, bottom = down.min(1), down.max(1)
    for (y, height), row in groupby(zip(tiles, paths), lambda pair: pair[0].window[1::2]):
        near = scene.objects[(top < y + height) & (bottom > y)]
        for tile, path in row:
            window = tile.window
            pixels, valid = raster.read(window)
            if scene.region is not None:
                inside = _inside(scene.region, window)
                valid = valid if inside.all() else inside if valid is None else valid & inside
            if valid is not None and not valid.any():
                yield None
                continue
            write_window(path, pixels, valid, raster, window)
            objects = objects_in(near, window, oriented)
            yield Scene(path.name, objects, path, window[2:], split=tile.split, labelled=scene.labelled)


def objects_in(objects: Objects, window: Window, oriented: bool) -> Objects:
    """The objects that show in a window, in its own pixels. Those that show by less than half become difficult."""
    rows, corners, targets = crop_objects(objects.corners, window.bounds, oriented)
    found = objects[rows]
    areas = np.where((corners == found.corners).all((1, 2)), found.areas, np.nan)
    found = replace(found, corners=corners - window[:2], difficult=found.difficult | ~targets, areas=areas)
    return found[quad_area(corners) >= _SLIVER]


def _inside(region: Any, window: Window) -> np.ndarray:
    from affine import Affine
    from rasterio.features import geometry_mask

    return geometry_mask([region], (window.height, window.width), Affine.translation(*window[:2]), invert=True)
