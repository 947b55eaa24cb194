"""Bringing a vector layer into the pixels of the rasters under it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..raster import Raster
from ..raster.ground import LON_LAT, apply_affine, reproject
from .layers import Layer
from .shapes import outline_box


def polygons_of(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Every polygon of a layer, each part of a multi-part feature apart, and the index of its feature."""
    import shapely

    parts, features = layer.geometries, np.arange(len(layer.geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        features = features[index]
    kept = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    points, index = shapely.get_coordinates(parts, return_index=True)
    kept[index[~(np.abs(points) < 1e12).all(1)]] = False
    return parts[kept], features[kept]


class Placer:
    """The polygons of one layer, indexed once for each CRS in which a raster asks for them."""

    def __init__(self, layer: Layer, polygons: np.ndarray) -> None:
        import shapely

        self.layer, self._polygons = layer, polygons
        self._in_degrees = bool((np.abs(shapely.bounds(polygons)) <= (360, 90, 360, 90)).all())
        self._trees: dict[Any, Any] = {}
        # GeoJSON that names no CRS is in lon/lat by its standard, but tools also write it in the raster's.
        self.borrows_crs = layer.crs is None and not layer.in_pixels and not self._in_degrees

    def can_place(self, raster: Raster | None) -> bool:
        if self.layer.in_pixels or raster is None:
            return self.layer.in_pixels
        return raster.crs is not None or (self.borrows_crs and raster.transform is not None)

    def _tree(self, crs: Any) -> Any:
        import shapely

        key = None if self.borrows_crs or self.layer.in_pixels else crs.to_wkt()
        if key not in self._trees:
            polygons = self._polygons
            if key is not None:
                source = self.layer.crs or LON_LAT
                # A point that the other CRS cannot hold is put far from any raster.
                polygons = shapely.transform(
                    polygons, lambda xy: np.nan_to_num(reproject(xy, source, crs), nan=1e15, posinf=1e15, neginf=1e15)
                )
            self._trees[key] = shapely.STRtree(polygons)
        return self._trees[key]

    def place(self, raster: Any, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the polygons near a raster, or else ``rows``, and those polygons in its pixels."""
        import shapely
        from affine import Affine

        tree = self._tree(raster and raster.crs)
        transform = Affine.identity() if self.layer.in_pixels else raster.transform
        if rows is None:
            outline = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (raster.width, raster.height)
            rows = np.sort(tree.query(shapely.polygons(apply_affine(transform, outline))))
        return rows, shapely.transform(tree.geometries[rows], lambda xy: apply_affine(~transform, xy))


@dataclass(frozen=True)
class Boxes:
    """Boxes for outlines. ``shown`` is the share of each outline that lies on the raster."""

    corners: np.ndarray
    shown: np.ndarray


def boxes_of(polygons: np.ndarray, size: tuple[int, int], oriented: bool | None) -> Boxes:
    """A box for each polygon, whatever its holes and crossings. Any but a quadrilateral is first cut to the image."""
    import shapely

    rings = shapely.get_exterior_ring(polygons)
    hulls, frame = shapely.convex_hull(rings), shapely.box(0, 0, *size)
    shown = shapely.contains(frame, hulls).astype(np.float64)
    cut = np.flatnonzero((shown == 0) & (shapely.area(hulls) > 0))
    solid = shapely.make_valid(shapely.polygons(rings[cut]))
    inside = shapely.intersection(shapely.buffer(solid, 0), frame)
    shown[cut] = shapely.area(inside) / shapely.area(solid).clip(1e-12)
    four = shapely.get_num_coordinates(rings) == 5
    corners = np.zeros((len(polygons), 8))
    corners[four] = shapely.get_coordinates(rings[four]).reshape(-1, 10)[:, :8]
    hulls[cut] = shapely.convex_hull(inside)
    for i in np.flatnonzero(~four & (shown > 0)):
        points = shapely.get_coordinates(hulls[i])
        corners[i] = outline_box(np.concatenate([points, points]), oriented)  # doubled: a hull of four is no box
    return Boxes(corners, shown)
