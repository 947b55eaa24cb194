"""Reading a detector's output, from anywhere, against the labels that it is to be scored on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..raster import Raster
from . import coco, dota, submission, table, vector
from .classes import UNNAMED, ClassTable, class_key, find_class_column, unknown_class
from .cleaning import uncross
from .entries import Entry
from .folder import name_key
from .layers import Layer, read_layers
from .layouts import image_stem
from .placing import Placer, boxes_of, polygons_of
from .records import Collection, Objects, Scene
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
    format, entries = _entries(path, labels, spellings)
    known = set(map(class_key, labels.classes))
    if known <= set(map(class_key, dota.CLASSES)) and (format == "submission" or len(known) > 2):
        extra_classes = [*extra_classes, *dota.CLASSES]  # DOTA's label files do not list the classes they lack
    allowed = {class_key(name): name for name in (*extra_classes, *labels.classes)}
    classes, mapping = list(labels.classes), list[int]()
    finder = SceneFinder(labels.scenes)
    parts: list[list[Objects]] = [[] for _ in labels.scenes]
    entries = [entry for entry in entries if len(entry.objects)]
    for number, name in enumerate(spellings.numbers):
        if class_key(name) not in allowed:
            entry = next(entry for entry in entries if number in entry.objects.labels)
            raise unknown_class(_where(entry, int((entry.objects.labels == number).argmax())), name, labels.classes)
        name = allowed[class_key(name)]
        classes += [name] * (name not in classes)
        mapping.append(classes.index(name))
    relabel = np.array(mapping, np.int64)
    for entry in entries:
        parts[finder.find(entry)].append(replace(entry.objects, labels=relabel[entry.objects.labels]))
    scenes = [replace(scene, objects=Objects.concatenate(found)) for scene, found in zip(labels.scenes, parts)]
    for scene in scenes:
        uncross(scene.objects.corners)
    return Collection(tuple(classes), scenes, str(path), format, class_ids=labels.class_ids)


def _entries(path: Path, labels: Collection, classes: ClassTable) -> tuple[str, list[Entry]]:
    file, suffix = str(path), path.suffix.lower()
    if path.is_dir() or suffix == ".txt":
        return "submission", list(submission.read(path, labels, classes))
    if suffix in table.SUFFIXES:
        return "csv", list(table.read_file(file, classes, None, scored=True))
    if suffix in vector.SUFFIXES and vector.recognises(file, read_head(file)):
        return "vector", list(_read_vector(file, labels, classes))
    if suffix == ".json":
        return "coco", list(coco.read_results(file, labels, classes))
    raise UserError(f"{path}: not detections; give a .csv, .json, .geojson, .gpkg or .shp file, or a DOTA submission")


def _where(entry: Entry, row: int) -> str:
    return str(entry.problem("", row, "")).rstrip(": ")


class SceneFinder:
    """Finds the scene that a detection names, with or without its suffix and folders."""

    def __init__(self, scenes: list[Scene]) -> None:
        self._scenes = scenes
        self._exact = {scene.name: i for i, scene in enumerate(scenes)}
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for i, scene in enumerate(scenes):
            self._by_key[name_key(scene.name)].append(i)

    def find(self, entry: Entry) -> int:
        if entry.image in self._exact:
            return self._exact[entry.image]
        found = self._by_key.get(name_key(entry.image), [])
        name = "/" + entry.image.replace("\\", "/")
        for suffix in (True, False) if len(found) > 1 else ():
            found = [i for i in found if _ends_alike(name, self._scenes[i], suffix)] or found
        if len(found) == 1:
            return found[0]
        if found:
            names = " or ".join(self._scenes[i].name for i in found[:2])
            raise UserError(f"{_where(entry, 0)}: {entry.image!r} may be {names}; give the labels of one split")
        raise UserError(f"{_where(entry, 0)}: unknown image {entry.image!r}; give the labels that it belongs to")


def _ends_alike(name: str, scene: Scene, suffix: bool) -> bool:
    """Whether a name is the end of a scene's path, or ends in the scene's name."""
    names = name, "/" + scene.name, scene.path.absolute().as_posix() if scene.path else "/" + scene.name
    name, short, full = names if suffix else map(image_stem, names)
    return full.endswith(name) or name.endswith(short)


def _read_vector(file: str, labels: Collection, classes: ClassTable) -> Iterator[Entry]:
    layers = read_layers(file)
    scored = [(layer, column) for layer in layers for column in layer.columns if class_key(column) in table.SCORE]
    if not scored and any(len(layer.geometries) for layer in layers):
        raise UserError(f"{file}: has no score column; add one named score")
    for layer, column in {layer.name: (layer, column) for layer, column in reversed(scored)}.values():
        yield from _read_layer(layer, column, labels, classes)


def _read_layer(layer: Layer, score: str, labels: Collection, classes: ClassTable) -> Iterator[Entry]:
    file, count = layer.file, len(layer.geometries)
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
        asked = {name: Entry(file, name, Objects.of(), features[rows] + 1, "feature") for name, rows in groups.items()}
        targets = [(labels.scenes[finder.find(asked[name])], rows) for name, rows in groups.items()]
    for scene, rows in targets:
        raster = Raster(scene.path) if scene.path else None
        if not placer.can_place(raster):
            continue
        found, shapes = placer.place(raster, rows)
        boxes = boxes_of(shapes, scene.size or (10**9, 10**9), oriented)
        on = (boxes.shown > 0) | (rows is not None)
        kept = features[found[on]]
        placed[kept] = True
        objects = Objects.of(boxes.corners[on], classes.number([names[i] for i in kept], file), scores[kept, 0])
        yield Entry(file, scene.name, objects, kept + 1, "feature")
    if not placed.all():
        raise UserError(
            f"{file}: feature {placed.argmin() + 1}: is no polygon on a raster of {labels.source}; "
            "give the labels, with their georeferenced images, that it belongs to"
        )


_SceneFinder = SceneFinder
