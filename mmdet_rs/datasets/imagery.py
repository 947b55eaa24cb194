"""The pixels of a data set's scenes, scaled to 8 bits, read by window and cached within a budget."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from affine import Affine
from rasterio.features import geometry_mask

from ..formats.records import Scene
from ..geometry.windows import Window
from ..raster import Raster, Scaling

# Training enlarges and turns images, so it keeps this much more detail than the network's input has.
DETAIL = 1.5
_OPEN_FILES = 32


def read_input(raster: Raster, scaling: Scaling, window: Window, zoom: float, region: Any = None) -> np.ndarray:
    """A window as it travels through an mmdet pipeline: zoomed, 8-bit, BGR if three-band, blank outside ``region``."""
    width, height = (max(round(side * zoom), 1) for side in (window.width, window.height))
    pixels, valid = raster.read(window, (width, height))
    if region is not None:
        to_scene = Affine(window.width / width, 0, window.x, 0, window.height / height, window.y)
        inside = geometry_mask([region], (height, width), to_scene, invert=True)
        valid = inside if valid is None else valid & inside
    pixels = scaling.apply(pixels, valid)
    if pixels.shape[2] == 3:
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return pixels.copy()


class Imagery:
    """Reads scenes for one process. Files open on first use, so loader workers share no handle.

    Args:
        zooms: Input pixels to one scene pixel, for each scene.
        budget: Bytes of whole images to keep.
    """

    def __init__(
        self, scenes: Sequence[Scene], rasters: Sequence[Raster], zooms: np.ndarray, scaling: Scaling, budget: int
    ) -> None:
        self.scenes, self.rasters, self.zooms, self.scaling, self.budget = scenes, rasters, zooms, scaling, budget
        self.details = np.minimum(zooms * DETAIL, 1)
        sizes = np.array([raster.width * raster.height for raster in rasters]) * self.details**2 * len(scaling.low)
        # A file that can be read by window is kept whole only if it is small, or all fit.
        small = sizes <= budget / 4 if sizes.sum() <= budget else sizes <= 2**22
        self.kept = small | ~np.array([raster.windowed for raster in rasters])
        self.fits = bool(sizes[self.kept].sum() <= budget)
        self.cache: OrderedDict[int, np.ndarray] = OrderedDict()
        self._bytes = 0
        self._open: OrderedDict[int, Raster] = OrderedDict()

    def read(self, index: int, window: Window, zoom: float) -> np.ndarray:
        """:func:`read_input` of a scene, straight from its file."""
        raster = self.rasters[index]
        if index not in self._open:
            for other in [other for other, held in self._open.items() if not held.windowed]:
                self._open.pop(other).close()  # It holds all of its pixels.
            self._open[index] = raster
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
        return read_input(raster, self.scaling, window, zoom, self.scenes[index].region)

    def patch(self, index: int, window: Window) -> tuple[np.ndarray, Window]:
        """Pixels for training that cover at least ``window``, and the part of the scene that they do cover."""
        if not self.kept[index]:
            return self.read(index, window, self.details[index]), window
        raster = self.rasters[index]
        whole = Window(0, 0, raster.width, raster.height)
        if index not in self.cache:
            self.cache[index] = self.read(index, whole, self.details[index])
            self._open.pop(index).close()
            self._bytes += self.cache[index].nbytes
            while not self.fits and self._bytes > self.budget and len(self.cache) > 1:
                self._bytes -= self.cache.popitem(last=False)[1].nbytes
        return self.cache[index], whole
