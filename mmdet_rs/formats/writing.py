"""Writing a collection in any format, and saying what that format cannot hold."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..raster import Raster
from ..raster.ground import on_earth
from . import coco, maps, submission, table
from .records import Collection

SUFFIXES = {".csv": "csv", ".json": "coco", ".geojson": "geojson", ".gpkg": "gpkg"}
FOLDER_FORMATS = ("submission", "submission-task2")


def write(collection: Collection, path: str | Path, format: str | None = None, scored: bool | None = None) -> list[str]:
    """Write labels or detections. Each file appears whole or not at all.

    Args:
        format: ``csv``, ``coco``, ``geojson`` or ``gpkg`` for a file, and by default told from its suffix;
            ``submission`` (DOTA's Task 1) or ``submission-task2`` for a folder.
        scored: Whether these are detections. By default they are, unless some object has no score.

    Returns:
        A note on each thing that the format could not hold.
    """
    path = Path(path)
    format = check_output(path, format=format)
    if scored is None:
        scored = not any(np.isnan(scene.objects.scores).any() for scene in collection.scenes)
    if format.startswith("submission") and not scored:
        raise UserError(f"{collection.source}: holds labels, and a submission needs scores; write it as dota")
    if not scored:  # an image that nobody labelled must not come back as an empty one
        collection = replace(collection, scenes=[scene for scene in collection.scenes if scene.labelled])
    notes = [] if scored else losses(collection, format)
    if format == "gpkg":
        notes += maps.write_geopackage(collection, path, scored)
    elif format in FOLDER_FORMATS:
        submission.write(collection, path, 2 if format.endswith("2") else 1)
    else:
        {"csv": table.write, "coco": coco.write, "geojson": maps.write_geojson}[format](collection, path, scored)
    return notes


def check_output(path: str | Path, rasters: Iterable[Raster] = (), format: str | None = None) -> str:
    """The format for an output. Refuses, before any long work, one that could not take the objects of ``rasters``."""
    path = Path(path)
    format = format or SUFFIXES.get(path.suffix.lower())
    if format is None:
        raise UserError(f"{path}: its suffix names no format; use {', '.join(SUFFIXES)}")
    if format not in (*SUFFIXES.values(), *FOLDER_FORMATS):
        raise UserError(f"{format!r} cannot be written; choose from {', '.join((*SUFFIXES.values(), *FOLDER_FORMATS))}")
    if path.exists() and path.is_dir() != (format in FOLDER_FORMATS):
        raise UserError(f"{path}: is a {'folder' if path.is_dir() else 'file'}; choose another name for the output")
    if format == "gpkg":
        maps.check_geopackage(path)
    for raster in rasters if format == "geojson" else ():
        if not on_earth(raster.crs):
            raise maps.no_lon_lat(raster)
    return format


def losses(collection: Collection, format: str) -> list[str]:
    """A note on each thing in some labels that a format cannot hold."""
    scenes = collection.scenes
    difficult, crowd = (sum(int(getattr(s.objects, flag).sum()) for s in scenes) for flag in ("difficult", "crowd"))
    empty = sum(not len(scene.objects) for scene in scenes)
    sizeless = sum(scene.size is None for scene in scenes)
    regions = sum(scene.region is not None for scene in scenes)
    splits = sum(scene.split is not None for scene in scenes)
    found = [
        (difficult, ("csv", "yolo"), "has no difficult flag; objects written as ordinary ones"),
        (crowd, ("csv", "yolo"), "has no crowd flag; regions written as ordinary objects"),
        (crowd, ("dota",), "has no crowd flag; regions written as difficult"),
        (empty, ("geojson", "gpkg"), "cannot mark an image as empty; images left out"),
        (sizeless, ("coco",), "wants each image's size; images without one"),
        (regions, (format,), "holds no area of interest, so keep passing --aoi; scenes that had one"),
        (splits, SUFFIXES.values(), "holds no splits in one file, so give a folder to keep them; images that had one"),
    ]
    return [f"{format} {what}: {count:,}" for count, formats, what in found if count and format in formats]
