"""Reading GeoJSON, GeoPackage and Shapefile layers. No file can make a reader open anything else."""

import re
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..raster.find import suffix_of
from ..raster.ground import LON_LAT
from .entries import stem_of
from .text import check_count, expecting, read_json

# The CRS of a layer whose coordinates are an image's pixels. With none at all, a GeoPackage may read as lon/lat.
PIXEL_CRS = 'LOCAL_CS["Image pixels",UNIT["pixel",1],AXIS["X",EAST],AXIS["Y",SOUTH]]'
MAX_COLUMNS = 2000
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}


@dataclass(frozen=True)
class Layer:
    """Shapely geometries with their columns.

    Attributes:
        crs: None if the file names none.
        in_pixels: Whether the coordinates are those of an image.
    """

    file: str
    name: str
    geometries: np.ndarray
    columns: dict[str, Any]
    crs: Any = None
    in_pixels: bool = False


def read_layers(file: str) -> list[Layer]:
    if not Path(file).is_file():
        raise UserError(f"{file}: no such file; check the path")
    return _read_ogr(file) if suffix_of(file) in _SIGNATURES else [_read_geojson(file)]


@contextmanager
def ogr_errors(file: object) -> Iterator[None]:
    """Turn the failures of GDAL and SQLite into one line."""
    from pyogrio import errors
    from shapely.errors import ShapelyError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except UserError:
        raise
    except (errors.DataSourceError, errors.DataLayerError, sqlite3.Error, ShapelyError, ValueError) as error:
        raise UserError(f"{file}: cannot be used ({' '.join(str(error).split())}); export it again") from error


@contextmanager
def plain_path(file: str | Path) -> Iterator[str]:
    """A path that pyogrio takes as it is: to it, an exclamation mark ends the name of an archive."""
    path = Path(file).absolute()
    if "!" not in str(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        for part in path.parent.iterdir():
            if part.stem == path.stem:
                Path(folder, "layer" + part.suffix).symlink_to(part)
        yield str(Path(folder, "layer" + path.suffix))


def _read_ogr(file: str) -> list[Layer]:
    import pyogrio
    import shapely
    from rasterio.crs import CRS

    suffix = suffix_of(file)
    # GDAL goes by content, and some of its formats name other files or servers.
    with open(file, "rb") as stream:
        if not stream.read(16).startswith(_SIGNATURES[suffix]):
            raise UserError(f"{file}: not a {'GeoPackage' if suffix == '.gpkg' else 'Shapefile'}; export it again")
    layers = []
    with ogr_errors(file), plain_path(file) as path:
        for name in feature_tables(file) if suffix == ".gpkg" else [None]:
            check_count(file, pyogrio.read_info(path, layer=name)["features"])
            meta, _, shapes, values = pyogrio.raw.read(path, layer=name, force_2d=True, datetime_as_string=True)
            in_pixels = "Image pixels" in (meta["crs"] or "")
            unknown = not meta["crs"] or in_pixels or "undefined" in meta["crs"][:40].lower()
            crs = None if unknown else CRS.from_user_input(meta["crs"])
            geometries = shapely.from_wkb(shapes, on_invalid="ignore")
            columns = dict(zip(meta["fields"], values))
            layers.append(Layer(file, name or stem_of(file), geometries, columns, crs, in_pixels=in_pixels))
    return layers


def open_read_only(path: str | Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)


def feature_tables(path: str) -> list[str]:
    """The feature tables. Views are left out: they are queries, which may never end."""
    with ogr_errors(path), closing(open_read_only(path)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}
        if not {"gpkg_contents", "gpkg_geometry_columns", "gpkg_spatial_ref_sys"} <= tables:
            return []
        return [name for (name,) in database.execute("SELECT table_name FROM gpkg_geometry_columns") if name in tables]


def _read_geojson(file: str) -> Layer:
    import shapely
    from shapely.errors import ShapelyError
    from shapely.geometry import shape

    features: list[tuple[Any, dict]] = []

    def pack(item: dict) -> Any:
        if item.get("type") != "Feature":
            return item
        with expecting("a GeoJSON feature", lambda: f"{file}: feature {len(features) + 1}"):
            features.append((geometry(item["geometry"]), dict(item.get("properties") or {})))
        return None

    def geometry(item: Any) -> Any:
        try:
            return shapely.force_2d(shape(item)) if item else None
        except (ShapelyError, RecursionError) as error:
            raise ValueError(error) from error

    with np.errstate(invalid="ignore"):
        data = read_json(file, pack) or {"features": []}
    with expecting("GeoJSON", lambda: file):
        if "features" not in data:
            features.append((geometry(data), {}))
        elif any(item is not None for item in data["features"]):
            raise ValueError('a feature lacks "type": "Feature"')
        crs = _named_crs(file, data["crs"]) if data.get("crs") else None
    names = list(dict.fromkeys(name for _, properties in features for name in properties))
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{file}: past the limit of {MAX_COLUMNS:,} columns; export fewer")
    geometries = np.empty(len(features), object)
    geometries[:] = [item for item, _ in features]
    columns = {name: [properties.get(name) for _, properties in features] for name in names}
    return Layer(file, stem_of(file), geometries, columns, crs)


def _named_crs(file: str, member: dict) -> Any:
    """GeoJSON's old ``crs`` member, by authority and code only; its other form is a link."""
    import rasterio

    name = str(member["properties"].get("name") or f"EPSG:{member['properties'].get('code')}")
    if name.upper().endswith("CRS84"):
        return rasterio.CRS.from_string(LON_LAT)
    found = re.search(r"(EPSG|ESRI)\b.*\b(\d+)$", name.upper())
    if found is None:
        raise UserError(f"{file}: its crs is not an EPSG code, and links are not followed; export it in lon/lat")
    with rasterio.Env():
        return rasterio.CRS.from_authority(found[1], found[2])
