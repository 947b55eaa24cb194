"""Reading a detector's output, from anywhere, against the labels that it is to be scored on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..raster import Raster
from . import coco_results, dota, submission, table, vector
from .classes import UNNAMED, ClassTable, class_key, find_class_column, unknown_class
from .cleaning import uncross
from .folder import look_up, name_key
from .layers import Layer, read_layers
from .layouts import image_stem
from .placing import Placer, boxes_of, polygons_of
from .records import Collection, Objects, Scene
from .rows import Rows, rows_of_each
from .text import read_head, to_numbers


def read_detections(path: str | Path, labels: Collection, extra_classes: Sequence[str] = ()) -> Collection:
    """Read our CSV, COCO results, DOTA submission files or a vector layer.

    The scenes are parallel to those of ``labels``. The classes are those of ``labels``, then any of ``extra_classes``
    that occur, and any of DOTA's own if the labels are DOTA's. Any other class or image is an error.
    """
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; check the path")
    spellings = ClassTable()
    format, files = _read(path, labels, spellings)
    known = set(map(class_key, labels.classes))
    if known <= set(map(class_key, dota.CLASSES)) and (format == "submission" or len(known) > 2):
        extra_classes = [*extra_classes, *dota.CLASSES]  # DOTA's label files do not list the classes they lack
    allowed = {class_key(name): name for name in (*extra_classes, *labels.classes)}
    names = [allowed.get(class_key(name)) for name in spellings.numbers]
    classes = tuple(dict.fromkeys([*labels.classes, *filter(None, names)]))
    relabel = np.array([classes.index(name) if name else -1 for name in names], np.int64)
    finder, owners, parts = SceneFinder(labels.scenes), [np.empty(0, np.int64)], []
    for rows in files:
        images, places, objects = rows.take()
        if (unknown := relabel[objects.labels] < 0).any():
            name = list(spellings.numbers)[objects.labels[unknown.argmax()]]
            raise unknown_class(rows.where(places[unknown.argmax()]), name, labels.classes)
        scene_of = np.zeros(len(rows.images), np.int64)
        for name, number, first in _first_rows(rows, images):
            scene_of[number] = finder.index(name, partial(rows.where, places[first]))
        owners.append(scene_of[images])
        parts.append(replace(objects, labels=relabel[objects.labels]))
    objects = Objects.concatenate(parts)
    uncross(objects.corners)
    groups = rows_of_each(np.concatenate(owners), len(labels.scenes))
    scenes = [replace(scene, objects=objects[group]) for scene, group in zip(labels.scenes, groups)]
    return Collection(classes, scenes, str(path), format, class_ids=labels.class_ids)


def _first_rows(rows: Rows, images: np.ndarray) -> Iterator[tuple[str, int, int]]:
    """The name, number and first row of each image that has any."""
    names, (numbers, firsts) = list(rows.images), np.unique(images, return_index=True)
    return ((names[number], number, first) for number, first in zip(numbers.tolist(), firsts.tolist()))


def _read(path: Path, labels: Collection, classes: ClassTable) -> tuple[str, list[Rows]]:
    file, suffix = str(path), path.suffix.lower()
    if path.is_dir() or suffix == ".txt":
        return "submission", list(submission.read(path, labels, classes))
    if suffix in table.SUFFIXES:
        return "csv", [table.read_file(file, classes, None, scored=True)]
    if suffix in vector.SUFFIXES and vector.recognises(file, read_head(file)):
        return "vector", list(_read_vector(file, labels, classes))
    if suffix == ".json":
        return "coco", [coco_results.read(file, labels, classes)]
    raise UserError(f"{path}: not detections; give a .csv, .json, .geojson, .gpkg or .shp file, or a DOTA submission")


class SceneFinder:
    """Finds the scene that a detection names, with or without its suffix and folders."""

    def __init__(self, scenes: list[Scene]) -> None:
        self._scenes = scenes
        self._known = {scene.name: i for i, scene in enumerate(scenes)}
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for i, scene in enumerate(scenes):
            self._by_key[name_key(scene.name)].append(i)

    def index(self, image: str, where: Callable[[], str]) -> int:
        """The index of the scene named ``image``. If there is not exactly one, the error starts with ``where()``."""
        if image in self._known:
            return self._known[image]
        found = look_up(self._by_key, image)
        name = "/" + image.replace("\\", "/")
        for suffix in (True, False) if len(found) > 1 else ():
            found = [i for i in found if _ends_alike(name, self._scenes[i], suffix)] or found
        if len(found) == 1:
            return self._known.setdefault(image, found[0])
        if found:
            names = " or ".join(self._scenes[i].name for i in found[:2])
            raise UserError(f"{where()}: {image!r} may be {names}; give the labels of one split")
        raise UserError(f"{where()}: unknown image {image!r}; give the labels that it belongs to")


def _ends_alike(name: str, scene: Scene, suffix: bool) -> bool:
    """Whether a name is the end of a scene's path, or ends in the scene's name."""
    names = name, "/" + scene.name, scene.path.absolute().as_posix() if scene.path else "/" + scene.name
    name, short, full = names if suffix else map(image_stem, names)
    return full.endswith(name) or name.endswith(short)


def _read_vector(file: str, labels: Collection, classes: ClassTable) -> Iterator[Rows]:
    layers = read_layers(file)
    scored = [(layer, column) for layer in layers for column in layer.columns if class_key(column) in table.SCORE]
    if not scored and any(len(layer.geometries) for layer in layers):
        raise UserError(f"{file}: has no score column; add one named score")
    for layer, column in {layer.name: (layer, column) for layer, column in reversed(scored)}.values():
        yield _read_layer(layer, column, labels, classes)


def _read_layer(layer: Layer, score: str, labels: Collection, classes: ClassTable) -> Rows:
    file, count, result = layer.file, len(layer.geometries), Rows(layer.file, classes, "feature")
    scores = to_numbers([[value] for value in layer.columns[score]], 1, lambda i: f"{file}: feature {i + 1}", "a score")
    column = find_class_column(file, list(layer.columns), None)
    only = labels.classes[0] if len(labels.classes) == 1 else UNNAMED
    names = vector.texts(layer, column) if column else [only] * count
    polygons, features = polygons_of(layer)
    oriented = labels.oriented
    placer, placed = Placer(layer, polygons), np.zeros(count, bool)
    targets: list[tuple[Scene, np.ndarray | None]] = [(scene, None) for scene in labels.scenes if scene.path]
    if vector.names_sources(layer):
        finder, groups = SceneFinder(labels.scenes), vector.rows_by_value(vector.texts(layer, "source"), features)
        targets = [
            (labels.scenes[finder.index(name, partial(result.where, features[rows[0]] + 1))], rows)
            for name, rows in groups.items()
        ]
    for scene, rows in targets:
        raster = Raster(scene.path) if scene.path else None
        if not placer.can_place(raster):
            continue
        found, shapes = placer.place(raster, rows)
        boxes = boxes_of(shapes, scene.size or (10**9, 10**9), oriented)
        on = (boxes.shown > 0) | (rows is not None)
        kept = features[found[on]]
        placed[kept] = True
        result.add(
            [scene.name] * len(kept), [names[i] for i in kept], boxes.corners[on], kept + 1, scores=scores[kept, 0]
        )
    if not placed.all():
        raise UserError(
            f"{file}: feature {placed.argmin() + 1}: is no polygon on a raster of {labels.source}; "
            "give the labels, with their georeferenced images, that it belongs to"
        )
    return result
