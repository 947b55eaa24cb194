"""Between pixels, map coordinates and metres on the ground."""

from functools import lru_cache
from typing import Any

import numpy as np

LON_LAT = "EPSG:4326"


def apply_affine(transform: Any, points: np.ndarray) -> np.ndarray:
    """``(..., 2)`` points through an ``Affine``."""
    t = transform
    return points @ np.array([[t.a, t.d], [t.b, t.e]]) + (t.c, t.f)


def on_earth(crs: Any) -> bool:
    """Whether a rasterio CRS can be turned into lon/lat; a site grid cannot."""
    return crs is not None and bool(crs.is_geographic or crs.is_projected)


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """``(..., 2)`` points, x or longitude first, in another CRS; not finite where that CRS cannot hold them."""
    if source == target or not points.size:
        return points
    transformer = _transformer(*(crs if isinstance(crs, str) else crs.to_wkt() for crs in (source, target)))
    if transformer is None:
        return np.full_like(points, np.nan)
    flat = points.reshape(-1, 2)
    return np.column_stack(transformer.transform(flat[:, 0].copy(), flat[:, 1].copy())).reshape(points.shape)


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


def ground_steps(crs: Any, transform: Any, points: np.ndarray) -> np.ndarray:
    """Metres east and north for a step of one pixel in x and in y, at each of ``(n, 2)`` pixel positions.

    The result is ``(n, 2, 2)``, so that ``pixel_vector @ steps`` is a vector on the ground. It is measured on the
    ellipsoid, since a map's own metres may be far from true: Web Mercator's are halved at 60° north.
    """
    import pyproj

    mapped = apply_affine(transform, points[:, None] + np.array([[0, 0], [1, 0], [0, 1]]))
    if not on_earth(crs):
        return (mapped[:, 1:] - mapped[:, :1]) * crs.units_factor[1]
    degrees = reproject(mapped, crs, LON_LAT)
    start, end = np.repeat(degrees[:, 0], 2, 0), degrees[:, 1:].reshape(-1, 2)
    azimuth, _, metres = pyproj.Geod(ellps="WGS84").inv(*start.T.copy(), *end.T.copy())
    azimuth = np.radians(azimuth)
    return np.column_stack([metres * np.sin(azimuth), metres * np.cos(azimuth)]).reshape(-1, 2, 2)
