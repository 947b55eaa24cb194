"""Choosing the images and objects that a config asks for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..common.errors import UserError
from ..formats import Collection, read_labels
from ..formats.classes import class_key
from ..geometry.boxes import quad_area
from ..tiling.split import select_split

_remembered: list[dict[tuple, Collection]] = []


@contextmanager
def reading_once() -> Iterator[None]:
    """Within this block, data sets that share label files read them only once."""
    _remembered.append(_remembered[-1] if _remembered else {})
    try:
        yield
    finally:
        _remembered.pop()


def load_all(path: str, options: dict) -> Collection:
    """``read_labels`` with those of ``options`` that concern it."""
    reading: dict = {name: options.get(name) for name in ("format", "class_column", "aoi")}
    reading["oriented"] = bool(options.get("oriented"))
    known, key = _remembered[-1] if _remembered else {}, (path, *reading.values())
    if key not in known:
        known[key] = read_labels(path, **reading)
    broken = [problem for problem in known[key].problems if problem.kind == "unreadable image"]
    if broken:
        others = f"; `mmdet-rs inspect` lists {len(broken) - 1} more" if broken[1:] else ""
        raise UserError(f"{broken[0]}, or remove it{others}")
    return known[key]


def load_part(
    path: str,
    reading: dict,
    split: str | None,
    ratios: Sequence[float],
    seed: int,
    class_map: dict[str, str] | None,
    size_range: Sequence[float] | None,
) -> Collection:
    """The labelled scenes of one split; see ``RSDataset`` for the arguments."""
    labels = load_all(path, reading)
    labels = replace(labels, scenes=[scene for scene in labels.scenes if scene.path])
    if not labels.scenes:
        raise UserError(f"{path}: has labels but no images; put the images beside them")
    if class_map:
        labels = map_classes(labels, class_map)
    labels = select_split(labels, split, seed, ratios)
    scenes = [scene for scene in labels.scenes if scene.labelled or split == "test"]
    for index, scene in enumerate(scenes if size_range else ()):
        sizes = np.sqrt(quad_area(scene.objects.corners))
        outside = sizes != sizes.clip(*size_range or ())
        scenes[index] = replace(scene, objects=replace(scene.objects, difficult=scene.objects.difficult | outside))
    return replace(labels, scenes=scenes)


def map_classes(labels: Collection, class_map: dict[str, str]) -> Collection:
    """Rename and merge classes, dropping the others and the images left with no object."""
    classes = tuple(dict.fromkeys(class_map.values()))
    wanted = {class_key(old): classes.index(new) for old, new in class_map.items()}
    table = np.array([wanted.get(class_key(name), -1) for name in labels.classes], np.int64)
    if not (table >= 0).any():
        raise UserError(f"{labels.source}: has none of the classes {', '.join(class_map)}; check class_map")
    mapped = [replace(scene.objects, labels=table[scene.objects.labels]) for scene in labels.scenes]
    scenes = [replace(scene, objects=objects[objects.labels >= 0]) for scene, objects in zip(labels.scenes, mapped)]
    return replace(labels, classes=classes, scenes=[scene for scene in scenes if len(scene.objects)])
