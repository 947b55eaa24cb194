"""The one mapping from a data set's band values to the 0–255 that the network takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from .reader import Raster

FILL = 114
PERCENTILES = 0.5, 99.5
_SAMPLED_IMAGES = 64


@dataclass(frozen=True)
class Scaling:
    """For each band, the value that becomes 0 and the value that becomes 255."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def plain(cls, bands: int = 3) -> "Scaling":
        """The scaling of 8-bit data, which changes nothing."""
        return cls((0.0,) * bands, (255.0,) * bands)

    @property
    def is_plain(self) -> bool:
        return not any(self.low) and set(self.high) == {255}

    def apply(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """HWC pixels as uint8, with invalid ones set to ``FILL``. Plain 8-bit pixels are returned without a copy."""
        import cv2

        if self._converts(pixels.shape[2], pixels.dtype):
            pixels = np.atleast_3d(
                cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if len(self.low) == 3 else cv2.COLOR_RGB2GRAY)
            )
        if pixels.shape[2] != len(self.low):
            raise self._wrong_count("image", pixels.shape[2])
        if self.is_plain and pixels.dtype == np.uint8:
            scaled = pixels if valid is None else pixels.copy()
        else:
            scaled = self._stretch(pixels)
        if valid is not None:
            scaled[~valid] = FILL
        return scaled

    def _stretch(self, pixels: np.ndarray) -> np.ndarray:
        height, width, bands = pixels.shape
        kind = np.result_type(pixels.dtype, np.float32)
        # Whole rows at a time: NumPy is slow over a last axis of three or four.
        low = np.tile(np.array(self.low, kind), width)
        gain = np.tile((255 / np.subtract(self.high, self.low)).astype(kind), width)
        scaled = np.empty((height, width * bands), np.uint8)
        step = max(1, 2**17 // low.size)
        with np.errstate(over="ignore", invalid="ignore"):
            for top in range(0, height, step):
                rows = (pixels[top : top + step].reshape(-1, low.size) - low) * gain + 0.5
                scaled[top : top + step] = np.fmin(np.fmax(rows, 0, out=rows), 255, out=rows)  # NaN becomes 0
        return scaled.reshape(pixels.shape)

    def check(self, raster: Raster) -> None:
        """Refuse a raster with another band count, or with values of another order than those this was fitted to."""
        if raster.count != len(self.low) and not self._converts(raster.count, raster.dtype):
            raise self._wrong_count(raster, raster.count)
        if self.is_plain and raster.dtype == np.uint8:
            return
        values = raster.sample(4096)
        values = values[np.isfinite(values) & (values != 0)]
        if not values.size:
            return
        low, high = min(self.low), max(self.high)
        least, middle, most = np.percentile(values, (PERCENTILES[0], 50, PERCENTILES[1]))
        if self.is_plain:
            suits = least >= 0 and 1 < most <= 255
        elif raster.dtype == np.uint8:
            suits = low >= 0 and 16 < high <= 255
        else:  # dark water and bright cloud pass; reflectance against counts, or decibels against power, do not
            span = high - low
            suits = low - 2 * span <= middle <= high + 20 * span and max(abs(least), abs(most)) >= span / 200
        if not suits:
            raise UserError(
                f"{raster}: holds {raster.dtype} values from {least:.4g} to {most:.4g}, but the model takes {low:.4g} "
                f"to {high:.4g}; rescale it (gdal_translate -scale), or train on imagery like it"
            )

    def _converts(self, count: int, dtype: np.dtype) -> bool:
        return {count, len(self.low)} == {1, 3} and dtype == np.uint8 and self.is_plain

    def _wrong_count(self, name: object, count: int) -> UserError:
        fix = "choose them with --bands" if count > len(self.low) else "use imagery with the bands it was trained on"
        return UserError(f"{name}: has {count} band{'s' * (count != 1)}, but the model takes {len(self.low)}; {fix}")


def fit_scaling(paths: Sequence[Path | Raster], bands: Sequence[int] | None = None) -> Scaling:
    """Fit to a fixed sample of the images: no scaling for 8-bit data, else each band's 0.5th to 99.5th percentile."""
    if not paths:
        raise UserError("no images to fit the band scaling to; put the images beside their labels")
    chosen = [paths[i] for i in np.unique(np.linspace(0, len(paths) - 1, _SAMPLED_IMAGES).round().astype(int))]
    rasters = [item if isinstance(item, Raster) else Raster(item, bands) for item in chosen]
    first = max(rasters, key=lambda raster: raster.count)
    plain = first.dtype == np.uint8
    for raster in rasters:
        grey_among_colour = plain and (raster.count, first.count) == (1, 3)
        if (raster.dtype == np.uint8) != plain or (raster.count != first.count and not grey_among_colour):
            raise UserError(
                f"{raster}: has {raster.count} {raster.dtype} band(s), but {first} has {first.count} {first.dtype}; "
                "use images of one kind, or choose the bands they share with --bands"
            )
    if plain:
        return Scaling.plain(first.count)
    parts = []
    for raster in rasters:
        with raster:
            parts.append(raster.sample(2**22 // (first.count * max(len(rasters), 8))))
    values = np.concatenate(parts).astype(np.float64)
    # Zero in every band is a collar that nobody declared; it would drag the low end down.
    values = values[values.any(1)] if values.any() else values
    ranges = np.array([_range(band[np.isfinite(band) & (band != first.nodata)]) for band in values.T])
    flat = ranges[:, 0] >= ranges[:, 1]
    ranges[flat] = min(ranges.min(), 0), max(ranges.max(), 1)
    return Scaling(tuple(ranges[:, 0].tolist()), tuple(ranges[:, 1].tolist()))


def _range(values: np.ndarray) -> tuple[float, float]:
    if not values.size:
        return 0.0, 0.0
    low, high = np.percentile(values, PERCENTILES)
    return (low, high) if low < high else (values.min(), values.max())
