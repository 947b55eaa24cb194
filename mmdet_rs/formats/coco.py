"""COCO JSON: reading annotation files, and writing those and lists of results."""

import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..common.files import atomic
from ..geometry.boxes import box_sides, fit_boxes, is_horizontal, quad_area, to_corners
from .entries import Context, Entry, split_in_name, stated_size
from .layouts import image_stem
from .records import Collection, Objects, Scene
from .rows import Rows
from .shapes import outline_box, turned_box
from .text import MAX_COORDINATE, expecting, read_json, read_text, to_flag, to_name

SUFFIXES = (".json",)
_KEYS = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_ROW = struct.Struct("13d")  # eight coordinates, area or score, crowd, difficult, image, category
_NOTHING: dict = {}
ROUNDING = 0.01  # how far an outline's extent may be from its bbox, for the two to be one box


def recognises(file: str, head: str) -> bool:
    return not head.lstrip().startswith("[") and bool(_KEYS.search(head))


class Annotations:
    """A JSON hook that packs each annotation as it is parsed; a million dicts would take gigabytes.

    Attributes:
        images, categories: The number given to each id; among results, to each pair of an id and a name.
    """

    def __init__(self, file: str, oriented: bool | None, scored: bool) -> None:
        self.file, self.oriented, self.scored = file, oriented, scored
        self.images: dict[Any, int] = {}
        self.categories: dict[Any, int] = {}
        self._packed = bytearray()

    def __call__(self, item: dict) -> Any:
        if "image_id" not in item or not ("category_id" in item or "bbox" in item):
            return item
        try:
            get, image, category = item.get, item["image_id"], item["category_id"]
            if self.scored:
                image, category = (image, get("file_name")), (category, get("category_name"))
            value = item["score"] if self.scored else get("area")
            crowd, difficult, more = get("iscrowd"), get("difficult") or get("ignore"), get("attributes")
            more = more if isinstance(more, dict) else _NOTHING
            self._packed += _ROW.pack(
                *self._corners(item, more),
                np.nan if value is None else float(value),
                to_flag(crowd) if crowd else 0,
                to_flag(difficult or more.get("difficult")) if difficult or more else 0,
                self.images.setdefault(image, len(self.images)),
                self.categories.setdefault(category, len(self.categories)),
            )
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            with expecting("a COCO box", lambda: self.where(len(self._packed) // _ROW.size)):
                raise
        return None

    def _corners(self, item: dict, more: dict) -> Sequence[float]:
        """The bbox, unless the outline is the same box turned, or oriented boxes are wanted, or there is no bbox."""
        outline = item.get("segmentation")
        points: Sequence[float] = ()
        if outline and isinstance(outline, list):
            points = [value for part in outline for value in part] if isinstance(outline[0], list) else outline
            if points and (self.oriented or not item.get("bbox")):
                return outline_box(points, self.oriented)
        if len(item["bbox"]) != 4:
            raise ValueError("bbox must be x, y, width, height; give a turned box's corners as its segmentation")
        x1, y1, width, height = map(float, item["bbox"])
        x2, y2 = x1 + width, y1 + height
        if points and self.oriented is None and len(points) in (8, 10) and points[8:] in ([], points[:2]):
            xs, ys = points[:8:2], points[1:8:2]
            gap = abs(min(xs) - x1) + abs(min(ys) - y1) + abs(max(xs) - x2) + abs(max(ys) - y2)
            if gap <= ROUNDING and len({*xs}) + len({*ys}) > 4:
                return points[:8]
        if more and more.get("rotation"):
            return turned_box(x1, y1, x2, y2, float(more["rotation"]))
        return x1, y1, x2, y1, x2, y2, x1, y2

    def where(self, row: int) -> str:
        return f"{self.file}:{line_of(self.file, row + 1)}: annotation {row + 1}"

    def take(self) -> np.ndarray:
        """Hand over what has been packed, a row each."""
        packed, self._packed = self._packed, bytearray()
        return np.frombuffer(packed).reshape(-1, 13)

    def add_to(
        self, rows: Rows, table: np.ndarray, image_of: Callable[[Any], Any], class_of: Callable[[Any], Any]
    ) -> None:
        """Each function gives the name for an id, or nothing if it is unknown."""
        usable = np.logical_and.reduce([np.abs(column) <= MAX_COORDINATE for column in table.T[: 8 + self.scored]])
        if not usable.all():
            raise UserError(f"{self.where(usable.argmin())}: a coordinate or score is not a usable number; mend it")
        rows.add(
            self._names(table[:, 11], self.images, image_of, "image_id"),
            self._names(table[:, 12], self.categories, class_of, "category_id"),
            table[:, :8],
            np.arange(1, len(table) + 1),
            crowd=table[:, 9],
            difficult=table[:, 10],
            **{"scores" if self.scored else "areas": table[:, 8]},
        )

    def _names(self, numbers: np.ndarray, keys: dict[Any, int], name_of: Callable[[Any], Any], what: str) -> list[str]:
        names = []
        for key, number in keys.items():
            if not (name := name_of(key)):
                where = self.where(int((numbers == number).argmax()))
                raise UserError(f"{where}: unknown {what} {key[0] if self.scored else key!r}; use those of the labels")
            names.append(str(name))
        return np.array(names, object)[numbers.astype(np.int64)].tolist()


def line_of(file: str, annotation: int) -> int:
    """The line of an annotation's ``image_id``. This reads the file again, so it is only for errors."""
    text = read_text(file)
    found = next(islice(re.finditer(r'"image_id"\s*:', text), annotation - 1, None), None)
    return text.count("\n", 0, found.start() if found else 0) + 1


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for file in files:
        yield from _read_file(file, context)


def _read_file(file: str, context: Context) -> Iterator[Entry]:
    packed = Annotations(file, context.oriented, scored=False)
    data = read_json(file, packed)
    with expecting("a COCO annotation file", lambda: file):
        for i, item in enumerate(data.get("annotations") or ()):
            if item is not None:
                raise UserError(f"{file}: annotation {i + 1}: has no image_id, category_id or bbox; mend it")
        images = {str(image["id"]): image for image in data["images"]}
        if len(images) < len(data["images"]):
            raise UserError(f"{file}: two images share an id; number them apart")
        names = {key: to_name(image["file_name"]) for key, image in images.items()}
        used = set(map(str, packed.categories))
        listed = data.get("categories") or ()
        # Roboflow lists the project itself as a first category, which the others name as their parent.
        parents = {c.get("supercategory") for c in listed if str(c["id"]) != "0"}
        listed = [c for c in listed if str(c["id"]) != "0" or "0" in used or c["name"] not in parents]
        classes = {str(category["id"]): to_name(category["name"]) for category in listed}
        if "" in classes.values():
            raise ValueError("a category's name is empty")
        numbered = {name: int(key) for key, name in reversed(classes.items()) if re.fullmatch(r"-?\d+", key)}
    context.classes.declare(classes.values(), numbered)
    rows, split = Rows(file, context.classes, "annotation"), split_in_name(file)
    rows.number(list(images))
    packed.add_to(rows, packed.take(), lambda key: str(key) in images and str(key), lambda key: classes.get(str(key)))
    for entry in rows.entries():
        image = images[entry.image]
        size = stated_size(image.get("width"), image.get("height"))
        number = image["id"] if isinstance(image["id"], (int, str)) else None
        yield replace(
            entry, image=names[entry.image], size=size, id=number, split=split, labelled="annotations" in data
        )


def image_ids(scenes: list[Scene]) -> list[int | str]:
    """The scenes' own ids if each has a different one; else their names if those are numbers; else 1, 2, 3…"""
    stems = [image_stem(scene.name) for scene in scenes]
    for ids in ([scene.id for scene in scenes], [int(s) if re.fullmatch(r"[0-9]{1,15}", s) else None for s in stems]):
        if len(set(ids) - {None}) == len(scenes):
            return ids  # type: ignore[return-value]
    return list(range(1, len(scenes) + 1))


def category_ids(collection: Collection) -> list[int]:
    """The classes' own ids if each has a different one; else 1, 2, 3…"""
    ids = [collection.class_ids[name] for name in collection.classes if name in collection.class_ids]
    return ids if len(set(ids)) == len(collection.classes) else list(range(1, len(collection.classes) + 1))


def write(collection: Collection, path: Path, scored: bool) -> None:
    """A list of results, or an annotation file; one item a line. A turned box's corners are its segmentation."""
    categories, images = category_ids(collection), image_ids(collection.scenes)
    items = (
        item
        for scene, image in zip(collection.scenes, images)
        for item in _items(scene, image, collection.classes, categories, scored)
    )
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        if not scored:
            listed = [{"id": i, "name": name} for i, name in zip(categories, collection.classes)]
            pictures = [
                {"id": i, "file_name": scene.name, **dict(zip(("width", "height"), scene.size or ()))}
                for i, scene in zip(images, collection.scenes)
            ]
            head = json.dumps({"info": {}, "categories": listed, "images": pictures})
            file.write(head[:-1] + ',\n"annotations": ')
        file.write("[")
        for i, item in enumerate(items):
            file.write(",\n"[not i :] + json.dumps(item if scored else {"id": i + 1, **item}))
        file.write("\n]" + "}" * (not scored) + "\n")


def _items(
    scene: Scene, image: int | str, classes: tuple[str, ...], categories: list[int], scored: bool
) -> Iterator[dict[str, Any]]:
    objects: Objects = scene.objects
    corners = objects.corners.round(4)
    bounds = fit_boxes(corners, oriented=False)
    boxes = np.hstack([bounds[:, :2], box_sides(bounds).round(4)]).tolist()
    level = is_horizontal(corners, 0)
    outlines = np.where(level[:, None, None], to_corners(bounds), corners).reshape(-1, 8).tolist()
    areas = np.where(np.isnan(objects.areas), quad_area(corners).round(4), objects.areas).tolist()
    for i, label in enumerate(objects.labels.tolist()):
        item = {"image_id": image, "category_id": categories[label], "bbox": boxes[i]}
        if scored:
            item |= {
                "score": float(f"{objects.scores[i]:.9g}"),
                "file_name": scene.name,
                "category_name": classes[label],
            }
        else:
            item |= {"area": areas[i], "iscrowd": int(objects.crowd[i]), "difficult": int(objects.difficult[i])}
        yield item if scored and level[i] else {**item, "segmentation": [outlines[i]]}
