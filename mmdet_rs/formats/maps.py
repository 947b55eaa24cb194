"""Objects as map features, and writing them to GeoJSON and GeoPackage."""

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..common.files import atomic
from ..geometry.boxes import fit_boxes
from ..raster import Raster
from ..raster.ground import LON_LAT, apply_affine, ground_steps, on_earth, reproject
from .layers import PIXEL_CRS, ogr_errors, open_read_only
from .records import Collection, Objects, Scene

_MARK = "Written by mmdet-rs, which replaces this layer when it writes to this file again."


@dataclass(frozen=True)
class Features:
    """One scene's objects on the map.

    Attributes:
        crs: The scene's; None if it has none, and then ``corners`` are its pixels.
        corners: ``(n, 4, 2)`` float64.
        columns: ``class``, ``score`` (for labels, ``difficult`` and ``crowd``), ``source``, ``length_m``, ``width_m``
            and ``bearing``: that of the long side, in degrees clockwise from true north, from 0 to 180.
    """

    source: str
    crs: Any
    corners: np.ndarray
    columns: dict[str, np.ndarray]

    def to_geojson(self) -> dict[str, Any]:
        """A FeatureCollection in WGS 84 lon/lat."""
        return {"type": "FeatureCollection", "features": list(self.geojson_features())}

    def geojson_features(self) -> Iterator[dict[str, Any]]:
        if not len(self.corners):
            return
        degrees = reproject(self.corners, self.crs, LON_LAT) if on_earth(self.crs) else np.nan
        if not np.isfinite(degrees).all():
            raise no_lon_lat(self.source)
        ring = np.array(degrees)
        # A box on the antimeridian stays small, instead of going round the world.
        ring[..., 0] += np.round((ring[:, :1, 0] - ring[..., 0]) / 360) * 360
        diagonals = ring[:, 2:] - ring[:, :2]
        clockwise = np.linalg.det(diagonals) < 0
        ring[clockwise] = ring[clockwise][:, [0, 3, 2, 1]]  # the standard wants rings anticlockwise
        columns = [values.tolist() for values in self.columns.values()]
        for outline, *values in zip(ring[:, [0, 1, 2, 3, 0]].round(10).tolist(), *columns):
            properties = {name: value if value == value else None for name, value in zip(self.columns, values)}
            yield {
                "type": "Feature",
                "properties": properties,
                "geometry": {"type": "Polygon", "coordinates": [outline]},
            }


def no_lon_lat(name: object) -> UserError:
    return UserError(f"{name}: has no georeference, and GeoJSON holds only lon/lat; write .csv or .gpkg instead")


def map_features(scene: Scene, classes: Sequence[str], raster: Raster | None, scored: bool | None = None) -> Features:
    """Put a scene's objects on the map. Sizes are measured on the ground, whatever the projection and pixel shape."""
    objects = scene.objects
    crs, corners = None, objects.corners
    length = width = bearing = np.full(len(objects), np.nan)
    if raster is not None and raster.crs is not None:
        crs, corners = raster.crs, apply_affine(raster.transform, objects.corners)
        centres = objects.corners.mean(1)
        metres = (objects.corners - centres[:, None]) @ ground_steps(crs, raster.transform, centres)
        length, width, angle = fit_boxes(metres, oriented=True)[:, 2:].T
        bearing = (90 - np.degrees(angle)).round(2) % 180
    scored = not np.isnan(objects.scores).any() if scored is None else scored
    columns = {
        "class": np.array(classes, object)[objects.labels],
        **({"score": objects.scores} if scored else {"difficult": objects.difficult, "crowd": objects.crowd}),
        "source": np.full(len(objects), scene.name.encode(errors="replace").decode(), object),
        "length_m": length.round(3),
        "width_m": width.round(3),
        "bearing": bearing,
    }
    return Features(scene.name, crs, corners, columns)


def _features(collection: Collection, scored: bool) -> Iterator[Features]:
    for scene in collection.scenes:
        yield map_features(scene, collection.classes, Raster(scene.path) if scene.path else None, scored)


def write_geojson(collection: Collection, path: Path, scored: bool) -> None:
    """One feature a line, in lon/lat."""
    features = (feature for part in _features(collection, scored) for feature in part.geojson_features())
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        file.writelines(",\n"[not i :] + json.dumps(feature) for i, feature in enumerate(features))
        file.write("\n]}\n")


def write_geopackage(collection: Collection, path: Path, scored: bool) -> list[str]:
    """One layer for each CRS. In an existing file, only the layers that an earlier run wrote are replaced."""
    groups: list[list[Features]] = []
    for part in _features(collection, scored):
        group = next((group for group in groups if group[0].crs == part.crs), None)
        if group is None:
            groups.append(group := [])
        group.append(part)
    empty = map_features(Scene("", Objects.of()), collection.classes, None, scored)
    groups = [group for group in groups if any(len(part.corners) for part in group)] or groups[:1] or [[empty]]
    base = "detections" if scored else "labels"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ogr_errors(path), TemporaryDirectory() as folder:
        draft = Path(folder, "draft.gpkg")
        existing = check_geopackage(path)
        if existing:
            _copy_database(path, draft)
        ours, theirs = _layers_in(draft, base) if existing else ([], set())
        free = (name for i in range(1, 10**6) if (name := base + f"_{i}" * (i > 1)) not in theirs)
        names = [next(free) for _ in groups]
        # A layer cannot be removed through pyogrio, so one that is left over is emptied.
        for name, group in [*zip(names, groups), *((name, [empty]) for name in ours if name not in names)]:
            _write_layer(draft, name, group)
        if existing:  # in one transaction of SQLite's, which is safe even while a GIS has the file open
            _copy_database(draft, path)
        else:
            with atomic(path) as scratch:
                _copy_database(draft, scratch)
    notes = [f"{path}: the scenes are in {len(groups)} CRSs, so there is a layer for each"] * (len(groups) > 1)
    unplaced = [name for name, group in zip(names, groups) if group[0].crs is None and collection.scenes]
    return notes + [f"{path}: layer {name} is in pixels, since its images have no georeference" for name in unplaced]


def check_geopackage(path: Path) -> bool:
    """Whether there is a GeoPackage at ``path`` already. Any other file there is an error."""
    if not path.exists() or not path.stat().st_size:
        return False
    with ogr_errors(path), closing(open_read_only(path)) as database:
        database.execute("SELECT count(*) FROM gpkg_contents")
    return True


def _copy_database(source: Path, target: Path) -> None:
    def give_up_if_locked(status: int, *_: int) -> None:
        if status in (5, 6):  # SQLITE_BUSY and SQLITE_LOCKED, which the copy would wait on for ever
            raise UserError(f"{target if target.stat().st_size else source}: is being edited; close it and try again")

    with closing(open_read_only(source)) as old, closing(sqlite3.connect(target, timeout=10)) as new:
        old.backup(new, progress=give_up_if_locked)


def _layers_in(path: Path, base: str) -> tuple[list[str], set[str]]:
    """The layers of this kind that we wrote, and the names that are someone else's."""
    with closing(open_read_only(path)) as database:
        marked = database.execute("SELECT table_name FROM gpkg_contents WHERE description = ?", (_MARK,))
        ours = [name for (name,) in marked if re.fullmatch(rf"{base}(_\d+)?", name)]
        return ours, {name.lower() for (name,) in database.execute("SELECT name FROM sqlite_master")} - set(ours)


def _write_layer(path: Path, name: str, parts: list[Features]) -> None:
    import pyogrio
    import shapely

    columns = {column: np.concatenate([part.columns[column] for part in parts]) for column in parts[0].columns}
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(shapely.polygons(np.concatenate([part.corners for part in parts]))),
        list(columns.values()),
        list(columns),
        layer=name,
        driver="GPKG",
        geometry_type="Polygon",
        crs=PIXEL_CRS if parts[0].crs is None else parts[0].crs.to_wkt(),
        dataset_options={"VERSION": "1.2"},  # older GDALs warn about the default, 1.4
        layer_options={"DESCRIPTION": _MARK},
    )
