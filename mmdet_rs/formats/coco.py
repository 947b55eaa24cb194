"""COCO JSON: annotation files, and lists of results."""

import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError
from ..common.files import atomic
from ..geometry.boxes import box_sides, fit_boxes, is_horizontal, quad_area, to_corners
from .classes import ClassTable, class_key
from .entries import Context, Entry, split_in_name, stated_size
from .layouts import image_stem
from .records import Collection, Objects, Scene
from .rows import Rows
from .shapes import checked, outline_box, turned_box
from .text import MAX_COORDINATE, check_count, expecting, read_json, read_text, to_flag, to_name

SUFFIXES = (".json",)
_KEYS = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_ROUNDING = 0.01  # how far an outline's extent may be from its bbox, for the two to be one box


def recognises(file: str, head: str) -> bool:
    return head.lstrip().startswith("{") and bool(_KEYS.search(head))


class _Annotations:
    """A JSON hook that packs each annotation into arrays as it is parsed; a million dicts would take gigabytes."""

    def __init__(self, file: str, oriented: bool | None, scored: bool) -> None:
        self.file, self.oriented, self.scored = file, oriented, scored
        self.images: list[Any] = []
        self.categories: list[Any] = []
        self.numbers = array("d")  # eight coordinates, area or score, crowd, difficult
        self._seen: dict[Any, Any] = {}

    def __call__(self, item: dict) -> Any:
        if "image_id" not in item or not ("category_id" in item or "bbox" in item):
            return item
        try:
            self._pack(item)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            with expecting("a COCO box", lambda: self.where(len(self.images))):
                raise
        return None

    def _pack(self, item: dict) -> None:
        more = item.get("attributes")
        more = more if isinstance(more, dict) else {}
        crowd, difficult = item.get("iscrowd"), item.get("difficult") or item.get("ignore") or more.get("difficult")
        value = item["score"] if self.scored else item.get("area")
        if self.scored:
            image, category = (
                (item["image_id"], item.get("file_name")),
                (item["category_id"], item.get("category_name")),
            )
            checked([float(value)])
        else:
            image, category = item["image_id"], item["category_id"]
        self.numbers.extend(self._corners(item, more))
        self.numbers.extend(
            (
                np.nan if value is None else float(value),
                bool(crowd) and to_flag(crowd),
                bool(difficult) and to_flag(difficult),
            )
        )
        category, image = self._seen.setdefault(category, category), self._seen.setdefault(image, image)
        self.categories.append(category)
        self.images.append(image)

    def _corners(self, item: dict, more: dict) -> list[float]:
        """The bbox, unless the outline is the same box turned, or oriented boxes are wanted, or there is no bbox."""
        box, outline = item.get("bbox"), item.get("segmentation")
        points: list[float] = []
        if outline and isinstance(outline, list):
            points = [value for part in outline for value in part] if isinstance(outline[0], list) else outline
        if points and (self.oriented or not box):
            return outline_box(points, self.oriented)
        if len(item["bbox"]) != 4:
            raise ValueError("bbox must be x, y, width, height; give a turned box's corners as its segmentation")
        x, y, width, height = map(float, item["bbox"])
        if not abs(x) + abs(y) + abs(width) + abs(height) <= MAX_COORDINATE:
            raise ValueError("a coordinate is not a usable number")
        if len(points) in (8, 10) and self.oriented is None and points[8:] in ([], points[:2]):
            xs, ys = points[:8:2], points[1:8:2]
            gap = abs(min(xs) - x) + abs(min(ys) - y) + abs(max(xs) - x - width) + abs(max(ys) - y - height)
            if gap <= _ROUNDING and len({*xs}) + len({*ys}) > 4:
                return checked(points[:8]).tolist()
        return turned_box(x, y, x + width, y + height, float(more.get("rotation") or 0))

    def where(self, row: int) -> str:
        return f"{self.file}:{self.lines()[row]}: annotation {row + 1}"

    def lines(self) -> list[int]:
        """The line of each annotation's ``image_id``. This reads the file again, so it is only for messages."""
        text, line, start, lines = read_text(self.file), 1, 0, []
        for found in re.finditer(r'"image_id"\s*:', text):
            line, start = line + text.count("\n", start, found.start()), found.start()
            lines.append(line)
        return lines + [line] * (len(self.images) + 1 - len(lines))

    def table(self) -> np.ndarray:
        check_count(self.file, len(self.images))
        return np.frombuffer(self.numbers).reshape(-1, 11)

    def look_up(self, keys: list[Any], table: dict[Any, str], what: str) -> list[str]:
        try:
            return [table[key] for key in keys]
        except KeyError as error:
            key = error.args[0]
            shown = key if not isinstance(key, tuple) else key[0] if key[1] is None else key[1]
            raise UserError(
                f"{self.where(keys.index(key))}: unknown {what} {shown!r}; use those of the labels"
            ) from None


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for file in files:
        yield from _read_file(file, context)


def _read_file(file: str, context: Context) -> Iterator[Entry]:
    packed = _Annotations(file, context.oriented, scored=False)
    data = read_json(file, packed)
    with expecting("a COCO annotation file", lambda: file):
        for i, item in enumerate(data.get("annotations") or ()):
            if item is not None:
                raise UserError(f"{file}: annotation {i + 1}: has no image_id, category_id or bbox; mend it")
        images = {str(image["id"]): image for image in data["images"]}
        if len(images) < len(data["images"]):
            raise UserError(f"{file}: two images share an id; number them apart")
        names = {key: to_name(image["file_name"]) for key, image in images.items()}
        used = set(map(str, set(packed.categories)))
        listed = data.get("categories") or ()
        # Roboflow lists the project itself as a first category, which the others name as their parent.
        parents = {c.get("supercategory") for c in listed if str(c["id"]) != "0"}
        listed = [c for c in listed if str(c["id"]) != "0" or "0" in used or c["name"] not in parents]
        classes = {str(category["id"]): to_name(category["name"]) for category in listed}
        numbered = {name: int(key) for key, name in reversed(classes.items()) if re.fullmatch(r"-?\d+", key)}
    context.classes.declare(classes.values(), numbered)
    rows, table = Rows(file, context.classes), packed.table()
    rows.number(list(images))
    rows.add(
        packed.look_up(packed.images, {k: str(k) for k in set(packed.images) if str(k) in images}, "image_id"),
        packed.look_up(
            packed.categories, {k: classes[str(k)] for k in set(packed.categories) if str(k) in classes}, "category_id"
        ),
        table[:, :8],
        np.arange(1, len(table) + 1),
        areas=table[:, 8],
        crowd=table[:, 9],
        difficult=table[:, 10],
    )
    del table, packed
    split = split_in_name(file)
    for entry in rows.entries("annotation"):
        image = images[entry.image]
        size = stated_size(image.get("width"), image.get("height"))
        number = image["id"] if isinstance(image["id"], (int, str)) else None
        yield replace(entry, image=names[entry.image], size=size, id=number, split=split)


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


def read_results(file: str, labels: Collection, classes: ClassTable) -> Iterator[Entry]:
    """Results go by ``file_name`` and ``category_name`` where they have them, as ours do, and by id otherwise."""
    packed = _Annotations(file, None, scored=True)
    data = read_json(file, packed)
    items = data.get("annotations") if isinstance(data, dict) else data
    if not isinstance(items, list) or any(item is not None for item in items):
        raise UserError(f"{file}: not COCO results; expected a list of image_id, category_id, bbox and score")
    ids = [scene.id for scene in labels.scenes]
    if len(set(ids) - {None}) < len(ids) - ids.count(None) and any(name is None for _, name in packed.images):
        raise UserError(f"{labels.source}: its files use the same image ids; give the one that {file} is for")
    by_id = {str(i): scene.name for i, scene in zip(image_ids(labels.scenes), labels.scenes)}
    by_number = dict(zip(map(str, category_ids(labels)), labels.classes))
    by_number |= {class_key(name): name for name in labels.classes if not name.isdigit()}
    # An id that is a string, and not one of the labels' ids, is the image's name.
    images = {(i, n): n or by_id.get(str(i)) or (isinstance(i, str) and i) for i, n in set(packed.images)}
    names = {
        (i, n): n or by_number.get(class_key(str(i)) if isinstance(i, str) else str(i))
        for i, n in set(packed.categories)
    }
    rows, table = Rows(file, classes), packed.table()
    rows.add(
        packed.look_up(packed.images, {key: to_name(str(name)) for key, name in images.items() if name}, "image_id"),
        packed.look_up(packed.categories, {key: to_name(str(n)) for key, n in names.items() if n}, "category_id"),
        table[:, :8],
        np.arange(len(table)),
        scores=table[:, 8],
    )
    for entry in rows.entries():
        yield replace(entry, places=lambda rows=entry.places: np.array(packed.lines())[rows])  # type: ignore[misc]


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
