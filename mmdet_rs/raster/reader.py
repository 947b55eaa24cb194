"""One interface to every image."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..geometry.windows import Window
from .ground import ground_steps
from .limits import check_shape
from .opening import PICTURES, driver_of, open_dataset
from .pixels import resample, valid_pixels
from .sources import ArraySource, GdalSource, PictureSource, Source, sample_windows

# A larger window is shrunk by GDAL, which streams it and uses overviews.
_RESAMPLE_IN_MEMORY = 2**26


class Raster:
    """An image file or array, read by window. It can be pickled, and used after a fork or from several threads.

    Pictures are turned upright by their EXIF orientation. Complex samples are read as their amplitude.

    Args:
        source: A path, or an HW or HWC array with its bands in file order (RGB).
        bands: The bands to read, counted from 1; by default all but alpha.

    Attributes:
        count: How many bands :meth:`read` returns.
        windowed: Whether a window can be read without decoding everything. If not, the pixels are decoded once and
            held until :meth:`close`.
        block_shape: Rows and columns of the pieces in which the file is stored.
        orientation: The EXIF orientation that has been applied; 1 for none.
    """

    def __init__(self, source: str | Path | np.ndarray, bands: Sequence[int] | None = None) -> None:
        self.path = None if isinstance(source, np.ndarray) else Path(source)
        self.name = self.path.name if self.path else "array"
        self._source = found = _source_of(source)
        self.width, self.height, self.dtype = found.width, found.height, found.dtype
        self.windowed, self.block_shape = found.windowed, found.block_shape
        self.nodata, self.orientation, self.complex = found.nodata, found.orientation, found.complex
        for band in bands or ():
            if not 1 <= band <= found.count:
                raise UserError(f"{self}: has no band {band}; choose --bands from 1 to {found.count}")
        self._bands = [band - 1 for band in bands] if bands else [i for i in range(found.count) if i != found.alpha]
        self._alpha = None if found.alpha in self._bands else found.alpha
        self.count = len(self._bands)

    def __str__(self) -> str:
        return str(self.path or self.name)

    @property
    def crs(self) -> Any:
        """A rasterio CRS; None without georeference."""
        return self._source.georeference[0]

    @property
    def transform(self) -> Any:
        """The ``Affine`` from pixels to map coordinates; None without one."""
        return self._source.georeference[1]

    @cached_property
    def resolution(self) -> float | None:
        """Metres on the ground a pixel, at the centre: the side of a square of the same area."""
        if self.crs is None:
            return None
        steps = ground_steps(self.crs, self.transform, np.array([[self.width / 2, self.height / 2]]))[0]
        return float(np.sqrt(abs(np.linalg.det(steps)))) or None if np.isfinite(steps).all() else None

    def read(
        self, window: Window | None = None, size: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Read a window that lies inside the image, resampled to ``size`` (width, height) if given.

        Returns:
            HWC pixels in the file's type, which may be a view and must not be changed; and an HW mask of the valid
            ones, or None if all are. A pixel is invalid where it is masked, or every band is nodata or NaN.
        """
        window = Window(*map(int, window or (0, 0, self.width, self.height)))
        x1, y1, x2, y2 = window.bounds
        if not (0 <= x1 < x2 <= self.width and 0 <= y1 < y2 <= self.height):
            raise ValueError(f"{window} is not inside {self}, which is {self.width} × {self.height}")
        early = size if window.width * window.height * self.count > _RESAMPLE_IN_MEMORY else None
        pixels = self._source.read(window, self._bands, early)
        if self._alpha is None:
            mask = self._source.mask(window, early)
        else:
            mask = self._source.read(window, [self._alpha], early)[..., 0]
        valid = valid_pixels(pixels, self.nodata, mask)
        if size is None or tuple(size) == pixels.shape[1::-1]:
            return pixels, valid
        return resample(pixels, valid, size)

    def sample(self, limit: int = 2**16) -> np.ndarray:
        """About ``limit`` valid pixels from all over the image, as ``(n, bands)``; always the same ones."""
        for across in (6, 24):  # look harder at a scene that is nearly all nodata
            parts = []
            for window in sample_windows(self.width, self.height, across, 64):
                pixels, valid = self.read(window)
                parts.append(pixels.reshape(-1, self.count) if valid is None else pixels[valid])
            values = np.concatenate(parts)
            if len(values) >= 4096:
                break
        return values if len(values) <= limit else values[np.random.default_rng(0).integers(len(values), size=limit)]

    def close(self) -> None:
        """Let go of the file and any decoded pixels. A later read opens it again."""
        self._source.close()

    def __enter__(self) -> "Raster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _source_of(source: str | Path | np.ndarray) -> Source:
    if isinstance(source, np.ndarray):
        return ArraySource(source)
    driver = driver_of(source)
    return PictureSource(source, driver) if driver in PICTURES else GdalSource(Path(source))


def image_size(path: str | Path) -> tuple[int, int]:
    """The upright ``(width, height)`` of an image, from its header alone."""
    driver = driver_of(path)
    if driver in PICTURES:
        picture = PictureSource(path, driver)
        return picture.width, picture.height
    with open_dataset(Path(path), **({"GEOREF_SOURCES": "NONE"} if driver == "GTiff" else {})) as dataset:
        check_shape(path, dataset.width, dataset.height, dataset.count)
        return dataset.width, dataset.height
