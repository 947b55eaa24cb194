"""Rewriting labels in another format."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.console import progress_bar, say
from ..common.errors import UserError
from ..formats import Collection, read_labels, summarise_problems, write
from ..formats.datasets import DATASET_FORMATS, image_folder, new_folder, write_labels
from ..formats.names import scene_stems
from ..formats.writing import SUFFIXES
from ..geometry.boxes import fit_boxes, to_corners
from ..raster import IMAGE_SUFFIXES
from ..raster.find import side_endings
from ..raster.opening import driver_of

_OUTLINED = ("vector", "labelme", "cvat", "label-studio")


def convert(
    data: str | Path, out: str | Path, to: str | None = None, *, oriented: bool | None = None, **reading: Any
) -> Collection:
    """Write the labels of ``data`` to ``out``, say what the new format cannot hold, and return them.

    Args:
        out: A ``.json``, ``.csv``, ``.geojson`` or ``.gpkg`` file for the labels alone; or a new folder, which also
            gets the images and keeps the splits.
        to: ``coco``, ``dota``, ``yolo``, ``geojson``, ``gpkg`` or ``csv``; by default told from the suffix of ``out``.
        oriented: False makes every box horizontal, and True turns those around outlines; by default, as labelled.
        reading: Options of ``read_labels``.
    """
    data, out = Path(data), Path(out)
    by_suffix = None if out.is_dir() else SUFFIXES.get(out.suffix.lower())
    to = to.lower() if to else by_suffix
    if to is None or to not in DATASET_FORMATS:
        raise UserError(f"{out}: say which format to write; --to takes {', '.join(DATASET_FORMATS)}")
    if by_suffix not in (None, to) and (by_suffix, to) != ("coco", "geojson"):
        raise UserError(f"{out}: its suffix stands for {by_suffix}, not {to}; rename it, or give a folder")
    inputs = [Path(path).resolve() for path in (data, reading.get("aoi")) if path]
    if out.is_file() and any(out.resolve().is_relative_to(path) for path in inputs):
        raise UserError(f"{out}: is part of the input, and would be overwritten; choose another name")
    labels = labels_to_write(read_labels, data, to, oriented, reading)
    for note in write(labels, out, to, scored=False) if by_suffix else _write_folder(labels, out, to):
        say(note)
    return labels


def labels_to_write(
    read: Callable[..., Collection], data: str | Path, to: str, oriented: bool | None, reading: dict[str, Any]
) -> Collection:
    """Read labels that are to be written as ``to``, and say what was mended or left out."""
    labels = read(data, oriented=oriented, **reading)
    notes = summarise_problems(labels.problems)
    if oriented is None and labels.format in _OUTLINED and labels.oriented:
        if to == "coco":  # its bbox would be too loose if it went around a turned rectangle
            labels = read(data, oriented=False, **reading)
        kind, other = ("horizontal", "--oriented") if to == "coco" else ("turned", "--horizontal")
        notes.append(f"Any outline of more than four corners becomes the smallest {kind} box; or give {other}")
    for note in notes:
        say(note)
    scenes = labels.scenes
    if any(scene.labelled for scene in scenes):  # other tools would take an unlabelled image for an empty one
        scenes = [scene for scene in scenes if scene.labelled or scene.split == "test"]
    if oriented is False:
        boxes = (to_corners(fit_boxes(scene.objects.corners, oriented=False)) for scene in scenes)
        scenes = [replace(scene, objects=scene.objects.with_corners(box)) for scene, box in zip(scenes, boxes)]
    return replace(labels, scenes=scenes)


def _write_folder(labels: Collection, out: Path, to: str) -> list[str]:
    scenes = []
    for scene, stem in zip(labels.scenes, scene_stems(labels.scenes)):
        suffix = os.path.splitext(scene.path or scene.name)[1]
        scenes.append(replace(scene, name=stem + suffix if suffix.lower() in IMAGE_SUFFIXES else stem))
    images = [(scene.path, image_folder(to, scene.split) / scene.name) for scene in scenes if scene.path]
    with new_folder(out) as folder:
        notes = write_labels(replace(labels, scenes=scenes), folder, to)
        with progress_bar(disable=not images) as progress:
            for image, place in progress.track(images, description="Images"):
                _link(image, folder / place)
    return notes


def _link(image: Path, target: Path) -> None:
    """Give an image and its side files a second name; copy them where the file system cannot."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if driver_of(image) == "VRT":  # its pieces are found from where it really is
        target.symlink_to(image.resolve())
        return
    for ending in (image.suffix, *side_endings(image)):
        old, new = image.with_name(image.stem + ending), target.with_name(target.stem + ending)
        if new.exists():  # one side file under two spellings, where letter case is ignored
            continue
        try:
            os.link(old.resolve(), new)
        except OSError:
            shutil.copyfile(old, new)
