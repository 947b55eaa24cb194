"""Writing a data set as a folder: labels in a format's usual layout, with a place for each image."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..common.errors import UserError
from ..common.files import PARTIAL_PREFIX
from . import dota, yolo
from .records import Collection
from .writing import losses, write

_FILES = {"coco": "annotations.json", "geojson": "labels.geojson", "gpkg": "labels.gpkg", "csv": "labels.csv"}
DATASET_FORMATS = ("dota", "yolo", *_FILES)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose contents move into ``path`` if the block ends without error.

    ``path`` must be new or empty: files left from another run would pass for part of the data set.
    """
    if path.exists() and (not path.is_dir() or any(not name.startswith(".") for name in os.listdir(path))):
        raise UserError(f"{path}: is not an empty folder; choose another name, or remove it")
    existed = path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        # Inside, not beside: the folder may be a mount point, or the working directory.
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path) as scratch:
            yield Path(scratch)
            for name in os.listdir(scratch):
                Path(scratch, name).rename(path / name)
    finally:
        if not existed:
            with suppress(OSError):
                path.rmdir()  # only if nothing was written


def image_folder(format: str, split: str | None) -> Path:
    """Where a format's layout keeps the images of a split."""
    return Path("images", split or "") if format == "yolo" else Path(split or "", "images")


def write_labels(collection: Collection, folder: Path, format: str) -> list[str]:
    """Write the labels of a :func:`new_folder`, and return a note on each thing that the format could not hold.

    Each scene's name must be safe as a file's, and its stem unique in its split, as ``scene_stems`` makes them.
    """
    labels = replace(collection, scenes=[scene for scene in collection.scenes if scene.labelled])
    if not labels.scenes:
        return []
    if format == "dota":
        dota.write(labels, folder)
        return losses(labels, format)
    if format == "yolo":
        return losses(labels, format) + yolo.write(labels, folder)
    for split in {scene.split for scene in labels.scenes}:
        part = replace(labels, scenes=[scene for scene in labels.scenes if scene.split == split])
        write(part, folder / (split or "") / _FILES[format], format, scored=False)
    return losses(replace(labels, scenes=[replace(scene, split=None) for scene in labels.scenes]), format)
