"""Labels from a GIS: GeoJSON, GeoPackage and Shapefile, in any CRS, over one raster or many."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..raster import Raster
from ..raster.find import suffix_of
from ..raster.opening import driver_of, vrt_sources
from .classes import UNNAMED, find_class_column, no_class_column
from .entries import Context, Entry, stem_of
from .folder import name_key
from .layers import Layer, feature_tables, read_layers
from .layouts import split_of
from .placing import Placer, boxes_of, polygons_of
from .records import Collection, Objects, Problem
from .regions import restrict
from .text import expecting, to_flag, to_name

SUFFIXES = (".geojson", ".gpkg", ".shp", ".json")
_AOI = re.compile(r"(.*[\s_-])?(aois?|area.?of.?interest)", re.IGNORECASE)


def recognises(file: str, head: str) -> bool:
    return suffix_of(file) != ".json" or bool(re.search(r'"type"\s*:\s*"Feature(Collection)?"', head))


def is_aoi(name: str) -> bool:
    """Whether a file's stem or a layer's name marks it as the area of interest."""
    return bool(_AOI.fullmatch(name))


def holds_detections(file: str, head: str) -> bool:
    """Whether a file holds nothing but what ``predict`` wrote."""
    if suffix_of(file) == ".gpkg":
        return all(re.fullmatch(r"detections(_\d+)?", name) for name in feature_tables(file))
    return '"score": ' in head and '"bearing": ' in head


def _is_detections(layer: Layer) -> bool:
    return {"score", "source", "bearing"} <= set(layer.columns)


def read(files: list[str], context: Context) -> Iterator[Entry]:
    wanted = [file for file in files if suffix_of(file)[1:] in context.variants] or files
    layers = _label_layers(wanted, context)
    rasters = _rasters(context)
    parts: dict[str, list[Entry]] = defaultdict(list)
    for layer, names in zip(layers, _class_names(layers, context)):
        for entry in _read_layer(layer, names, rasters, context):
            parts[entry.image].append(entry)
    if not any(len(entry.objects) for entries in parts.values() for entry in entries):
        raise UserError(f"{wanted[0]}: {_why_none(layers, rasters, context.folder.base)}")
    for image, raster in rasters.items():
        if image in parts:
            yield _merged(parts[image])
        elif context.areas and raster.crs:  # inside an area of interest, no labels means no objects
            yield Entry(files[0], image, Objects.of(), path=image)


def _label_layers(files: list[str], context: Context) -> list[Layer]:
    """The layers that hold labels. One that holds the area of interest goes into the context."""
    stems: dict[str, str] = {}
    for file in files:
        if (first := stems.setdefault(os.path.splitext(file)[0], file)) != file:
            raise UserError(f"{first}: may hold the same labels as {file}; choose with --format, or give one file")
    layers = [layer for file in files for layer in read_layers(file)]
    context.areas = context.areas or [layer for layer in layers if is_aoi(layer.name)]
    layers = [layer for layer in layers if not is_aoi(layer.name)]
    # Our own output, saved beside the labels, is labels only if it is all there is.
    return [layer for layer in layers if not _is_detections(layer)] or layers


def _why_none(layers: list[Layer], rasters: dict[str, Raster], folder: str) -> str:
    if not any(len(polygons_of(layer)[0]) for layer in layers):
        return "holds no polygons, and points and lines give no box; outline each object, or buffer the points"
    if not any(raster.transform for raster in rasters.values()):
        return f"no georeferenced raster is in {folder}; put it beside the labels"
    return f"no polygon lies on any raster in {folder}; check that both name the CRS that they are in"


def _rasters(context: Context) -> dict[str, Raster]:
    """The folder's rasters, with a mosaic in place of its pieces."""
    rasters, pieces = {}, set[Path]()
    for image in context.folder.images:
        try:
            rasters[image] = Raster(image)
            if driver_of(image) == "VRT":
                pieces.update(source.resolve() for source in vrt_sources(Path(image)))
        except UserError as error:
            context.problems.append(Problem.unreadable(image, error))
    context.folder.images = [image for image in rasters if not pieces or Path(image).resolve() not in pieces]
    return {image: rasters[image] for image in context.folder.images}


def texts(layer: Layer, column: str) -> list[str]:
    """A column as names, with "" where a value is missing."""
    with expecting("a column of names", lambda: f"{layer.file}: {column}"):
        return ["" if value is None or value != value else to_name(value) for value in _plain(layer.columns[column])]


def _plain(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _class_names(layers: list[Layer], context: Context) -> Iterator[list[str]]:
    """Each feature's class. Several layers that have no class column are one class each, named after the layer."""
    columns = [
        find_class_column(layer.file, list(layer.columns), context.class_column) if len(layer.geometries) else None
        for layer in layers
    ]
    bare = {layer.name for layer, column in zip(layers, columns) if column is None and len(layer.geometries)}
    by_layer = len(bare) > 1 and not any(re.search(r"\d", n) or split_of(n) or context.folder.named(n) for n in bare)
    for layer, column in zip(layers, columns):
        if column is None:
            name = layer.name if by_layer else UNNAMED
            if layer.columns:
                context.report("no class column", layer.file, no_class_column(name, list(layer.columns)))
            yield [name] * len(layer.geometries)
            continue
        names = texts(layer, column)
        if blank := names.count(""):
            message = f"feature {names.index('') + 1}: has no {column}; taken as {UNNAMED!r}"
            context.report("no class", layer.file, message, count=blank)
        yield [name or UNNAMED for name in names]


def _read_layer(layer: Layer, names: list[str], rasters: dict[str, Raster], context: Context) -> Iterator[Entry]:
    polygons, features = polygons_of(layer)
    placer = Placer(layer, polygons)
    if placer.borrows_crs:
        context.report("no CRS", layer.file, "names no CRS, and is not in lon/lat; taken to be in the raster's")
    with expecting("0 or 1", lambda: f"{layer.file}: difficult or crowd"):
        columns = {name.lower(): values for name, values in layer.columns.items()}
        flags = {
            name: np.array([to_flag(v) for v in _plain(columns.get(name, [0] * len(names)))], bool)[features]
            for name in ("difficult", "crowd")
        }
    placed = np.zeros(len(polygons), bool)
    for image, rows in _targets(layer, features, rasters, context).items():
        raster = rasters[image]
        if not placer.can_place(raster):
            continue
        found, shapes = placer.place(raster, rows)
        boxes = boxes_of(shapes, (raster.width, raster.height), context.oriented)
        on = boxes.shown > 0
        found = found[on]
        placed[found] = True
        # A neighbouring raster may show only a sliver of an object.
        difficult = flags["difficult"][found] | ((boxes.shown[on] < 0.5) & (rows is None))
        classes = [names[i] for i in features[found]]
        objects = context.objects(
            layer.file, boxes.corners[on], classes, difficult=difficult, crowd=flags["crowd"][found]
        )
        if len(objects) or name_key(image) == name_key(stem_of(layer.file)):
            yield Entry(layer.file, image, objects, features[found] + 1, "feature", path=image)
    for kind, lost, message in (
        ("not a polygon", np.setdiff1d(np.arange(len(names)), features), "has no outline to put a box around"),
        ("outside the image", features[~placed], "lies on no raster"),
    ):
        if len(lost):
            context.report(kind, layer.file, f"feature {lost[0] + 1}: {message}; left out", count=len(lost))


def _targets(
    layer: Layer, features: np.ndarray, rasters: dict[str, Raster], context: Context
) -> dict[str, np.ndarray | None]:
    """The rasters that a layer may label, each with its polygons if the layer says which those are."""
    folder = context.folder
    split = folder.split_of(layer.file)
    if names_sources(layer):
        groups = rows_by_value(texts(layer, "source"), features)
        found = {folder.find(name, layer.file, split): rows for name, rows in groups.items()}
        if all(image in rasters for image in found):
            return found  # type: ignore[return-value]
    own = [image for image in folder.named(stem_of(layer.file)) if image in rasters]
    # Scenes of one place on several dates overlap, each in a folder with its own labels.
    own = own or [image for image in rasters if image.startswith(os.path.join(os.path.dirname(layer.file), ""))]
    return dict.fromkeys(i for i in own or rasters if split is None or folder.split_of(i) in (None, split))


def names_sources(layer: Layer) -> bool:
    """Whether each feature names its image, as ours do. In other layers, ``source`` credits the mapper."""
    return "source" in layer.columns and ("length_m" in layer.columns or layer.in_pixels)


def rows_by_value(values: Sequence[str], features: np.ndarray) -> dict[str, np.ndarray]:
    """The polygons of each value in a column, given each polygon's feature."""
    groups = defaultdict(list)
    for row, feature in enumerate(features.tolist()):
        groups[values[feature]].append(row)
    return {value: np.array(rows) for value, rows in groups.items()}


def _merged(entries: list[Entry]) -> Entry:
    objects = Objects.concatenate([entry.objects for entry in entries])
    files = [entry.file for entry in entries for _ in range(len(entry.objects))] if len(entries) > 1 else None
    return replace(entries[0], objects=objects, places=np.concatenate([entry.places for entry in entries]), files=files)


def area_in_pixels(layers: Sequence[Layer], raster: Raster) -> Any:
    """The part of a raster that lies in some layers' polygons, as a shapely geometry in its pixels."""
    import shapely

    parts = []
    for layer in layers:
        polygons = polygons_of(layer)[0]
        if not len(polygons):
            raise UserError(f"{layer.file}: holds no polygon; draw the area of interest as one")
        # A long straight side bends in another CRS.
        placer = Placer(layer, shapely.segmentize(polygons, shapely.length(polygons).clip(1e-9) / 256))
        if not placer.can_place(raster):
            raise UserError(f"{raster}: has no georeference, so the area in {layer.file} cannot be put on it")
        parts += list(shapely.buffer(shapely.make_valid(placer.place(raster)[1]), 0))
    return shapely.union_all(parts).intersection(shapely.box(0, 0, raster.width, raster.height))


def limit_to_area(collection: Collection, layers: Sequence[Layer]) -> Collection:
    """Limit each scene to the area of interest. One that lies outside it is no longer labelled."""
    scenes, file = [], layers[0].file
    for scene in collection.scenes:
        if scene.path is not None and scene.labelled:
            area = area_in_pixels(layers, Raster(scene.path))
            if not area.area:
                scene = replace(scene, objects=scene.objects[:0], labelled=False, split=None)
            elif scene.size and area.area < scene.size[0] * scene.size[1] - 1e-3:
                scene = restrict(scene, area)
        scenes.append(scene)
    if not any(scene.labelled and scene.path for scene in scenes):
        raise UserError(f"{file}: the area of interest lies on no raster in {collection.source}; check its CRS")
    lost = sum(len(a.objects) - len(b.objects) for a, b in zip(collection.scenes, scenes))
    problem = Problem("outside the area of interest", file, None, "objects outside this area are left out", lost)
    return replace(collection, scenes=scenes, problems=collection.problems + [problem] * bool(lost))
