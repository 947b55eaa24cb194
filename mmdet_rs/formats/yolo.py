"""YOLO: one file an image, with lines of a class number and a box, four corners or an outline, in fractions."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..common.errors import UserError
from ..geometry.boxes import box_sides, fit_boxes, to_corners
from ..raster import image_size
from ..raster.find import suffix_of
from .entries import Context, Entry, stem_of
from .layouts import image_stem
from .records import SPLITS, Collection
from .shapes import outline_box
from .text import (
    NUMBER,
    expecting,
    first_row,
    format_rows,
    plain_table,
    read_head,
    read_text,
    split_lines,
    to_name,
    to_numbers,
    write_lines,
)

SUFFIXES = (".txt",)
YAML = (".yaml", ".yml")
MAX_YAML_BYTES = 2**20
_COLUMNS = {count: np.dtype([("values", float, count)]) for count in (5, 9)}
_FROM_CENTRE = to_corners(np.array([[-0.5, -0.5, 0.5, 0.5]]))
_LAYOUT = "class cx cy w h, or a class and x y pairs, as fractions of the image"


def recognises(file: str, head: str) -> bool:
    row = first_row(head, 5)
    return len(row) >= 5 and all(map(NUMBER.fullmatch, row)) and (len(row) == 5 or max(map(float, row[1:])) <= 2)


def _read_yaml(file: str) -> dict[str, Any]:
    if os.path.getsize(file) > MAX_YAML_BYTES:
        raise UserError(f"{file}: past the limit of {MAX_YAML_BYTES // 2**20} MiB for YAML; keep only names and splits")
    try:
        # Every value stays text, so that a class named "no" or "007" keeps its name.
        data = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or type(error).__name__
        raise UserError(f"{file}{f':{mark.line + 1}' if mark else ''}: not valid YAML ({cause}); mend it") from error
    return {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}


def root_of(file: Path) -> Path:
    """The folder of a data set's YAML file. Its paths are often its author's, so they count only if it lies alone."""
    data = _read_yaml(str(file))
    if (file.parent / "labels").is_dir() or any(file.parent.glob("*/labels")):
        return file.parent
    base = file.parent / data["path"] if isinstance(data.get("path"), str) else file.parent
    folders = [os.path.abspath(base / place) for _, place in _split_places(data) if os.path.isdir(base / place)]
    if folders:  # the labels lie beside the last folder named "images"
        return Path(os.path.commonpath([folder.rpartition(f"{os.sep}images")[0] or folder for folder in folders]))
    return base if os.path.isdir(base) else file.parent


def _descriptions(context: Context) -> dict[str, dict[str, Any]]:
    """The YAML files that name classes, by the folder that they speak for."""
    if context.named_file and suffix_of(context.named_file) in YAML:
        return {context.folder.root: _read_yaml(context.named_file) | {"file": context.named_file}}
    found: dict[str, dict[str, Any]] = {}
    for file in context.folder.beside:
        if (
            suffix_of(file) in YAML
            and "names" in read_head(file, 2**16).lower()
            and "names" in (data := _read_yaml(file))
        ):
            first = found.setdefault(os.path.dirname(file), data | {"file": file})
            if _names(first) != _names(data | {"file": file}):
                raise UserError(f"{file}: names other classes than {first['file']}; give the YAML file that you want")
    return found


def _names(data: dict[str, Any]) -> dict[int, str]:
    with expecting("a list of class names", lambda: data["file"]):
        names = data["names"]
        if isinstance(names, str):
            raise TypeError("names is one word")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), to_name(name)) for number, name in pairs))


def _split_places(data: dict[str, Any]) -> list[tuple[str, str]]:
    places = [(split, data.get(split)) for split in SPLITS]
    listed = [(split, place) for split, value in places for place in (value if isinstance(value, list) else [value])]
    return [(split, place.replace("\\", "/")) for split, place in listed if isinstance(place, str)]


def _split_folders(data: dict[str, Any]) -> list[tuple[str, str]]:
    """The ends of the image folders that a YAML file gives for each split. Roboflow's start with a stray ``..``."""
    parts = [(split, [name for name in place.split("/") if name.strip(".")]) for split, place in _split_places(data)]
    return [(split, os.sep.join(["", *names[-2:], ""])) for split, names in parts if names]


def read(files: list[str], context: Context) -> Iterator[Entry]:
    descriptions = _descriptions(context)
    tables = {folder: dict(enumerate(names)) for folder, names in context.class_lists().items()}
    tables |= {folder: _names(data) for folder, data in descriptions.items()}
    for table in tables.values():
        context.classes.declare(table.values())
    if not tables:
        context.report("no class names", context.folder.root, "no YAML file or classes.txt; classes go by number")
    folders = [pair for data in descriptions.values() for pair in _split_folders(data)]
    keypoints = any("kpt_shape" in data for data in descriptions.values())
    nearest: dict[str, dict[int, str] | None] = {}
    labelled: set[str] = set()
    # YOLO's tools write no file for an empty image. A folder with no label files at all is unlabelled.
    context.background = lambda image: image.rpartition(os.sep)[0] in labelled
    for file in files:
        folder = file.rpartition(os.sep)[0]
        if folder not in nearest:
            nearest[folder] = _nearest(tables, folder)
        image = context.folder.find(stem_of(file), file, context.folder.split_of(file))
        if entry := _read_file(file, image, nearest[folder], keypoints, context):
            labelled.add(str(image).rpartition(os.sep)[0])
            entry.split = next((split for split, end in folders if end in os.sep + str(image)), None)
            yield entry
    if not labelled:
        raise UserError(
            f"{files[0]}: YOLO labels are fractions of their image, and none was found; put the images beside them"
        )


def _nearest(tables: dict[str, dict[int, str]], folder: str) -> dict[int, str] | None:
    mine = os.path.abspath(folder)
    shared = {other: os.path.commonpath([mine, os.path.abspath(other)]) for other in tables}
    return tables[max(tables, key=lambda other: (len(shared[other]), -len(other)))] if tables else None


def _read_file(
    file: str, image: str | None, names: dict[int, str] | None, keypoints: bool, context: Context
) -> Entry | None:
    groups = _read_numbers(file, keypoints, context)
    try:
        size = image_size(image) if image else None
    except (UserError, OSError):
        size = None
    if size is None:
        message = "its image is missing or unreadable, so its fractions have no size; left out"
        context.report("label without image", file, message, count=max(1, sum(len(lines) for lines, _ in groups)))
        return None
    lines, classes, boxes = list[int](), list[str](), [np.empty((0, 4, 2))]
    for places, values in groups:
        if values[:, 1:].max() > 2 and (wild := np.abs(values[:, 1:]).min(1) > 2).any():
            raise UserError(f"{file}:{places[wild.argmax()]}: its coordinates are not fractions; expected {_LAYOUT}")
        for number, line in zip(values[:, 0].tolist(), places):
            if number < 0 or number % 1 or (names is not None and number not in names):
                raise UserError(f"{file}:{line}: class {number:g} is not among the class names, counted from 0; add it")
            classes.append(names[int(number)] if names else str(int(number)))
        lines += places
        boxes.append(_corners(values[:, 1:].reshape(len(values), -1, 2) * size, context.oriented))
    objects = context.objects(file, np.concatenate(boxes), classes)
    if len(groups) > 1:
        objects, lines = objects[np.argsort(lines)], sorted(lines)
    return Entry(file, stem_of(file), objects, lines, path=image, size=size, measured=True)


def _read_numbers(file: str, keypoints: bool, context: Context) -> list[tuple[Sequence[int], np.ndarray]]:
    """For each length of line, those lines' numbers in the file, and their values."""
    text = read_text(file)
    plain = split_lines(file, text)
    columns = None if keypoints else _COLUMNS.get(len(plain[0].split()))
    if columns and (table := plain_table(plain, columns)) is not None:
        return [(range(1, len(plain) + 1), table["values"])]
    rows, lines = context.rows(file, text, 5)
    groups: dict[int, dict[int, list[str]]] = defaultdict(dict)
    for row, line in zip(rows, lines.tolist()):
        groups[5 if keypoints or len(row) < 5 or len(row) % 2 == 0 else len(row)][line] = row[:5] if keypoints else row

    def numbers(length: int, rows: dict[int, list[str]]) -> np.ndarray:
        return to_numbers(list(rows.values()), length, lambda i: f"{file}:{list(rows)[i]}", _LAYOUT)

    return [(list(group), numbers(length, group)) for length, group in groups.items()]


def _corners(points: np.ndarray, oriented: bool | None) -> np.ndarray:
    if points.shape[1] == 2:
        return points[:, :1] + points[:, 1:] * _FROM_CENTRE
    if points.shape[1] == 4:
        return points
    return np.reshape([outline_box(outline.clip(-1e9, 1e9), oriented) for outline in points], (-1, 4, 2))


def write(collection: Collection, folder: Path) -> list[str]:
    """``labels/`` and ``data.yaml``; with four corners a box if any box is turned."""
    oriented, lost, cut = collection.oriented, 0, 0
    sizeless = sum(scene.size is None for scene in collection.scenes)
    if sizeless == len(collection.scenes):
        raise UserError(f"{collection.source}: YOLO needs the size of each image; put the images beside the labels")
    for scene in collection.scenes:
        if scene.size is None:
            continue
        corners = scene.objects.corners / scene.size
        bounds = fit_boxes(corners, oriented=False)
        # YOLO's loaders refuse a whole image for one box whose centre or size is past 0 to 1.
        kept = (np.abs(bounds[:, :2] + bounds[:, 2:] - 1) <= 1).all(1) & (box_sides(bounds) <= 1).all(1)
        if not oriented:
            bounds[~kept] = bounds[~kept].clip(0, 1)
            corners = np.hstack([(bounds[:, :2] + bounds[:, 2:]) / 2, box_sides(bounds)])
            cut += int((~kept).sum())
            kept[:] = True
        lost += int((~kept).sum())
        rows = zip(scene.objects.labels[kept].tolist(), format_rows(corners[kept], " ", 9))
        file = folder / "labels" / (scene.split or "") / f"{image_stem(scene.name)}.txt"
        write_lines(file, (f"{label} {row}" for label, row in rows))
    splits = {split: f"images/{split}" for split in SPLITS if any(s.split == split for s in collection.scenes)}
    # Ultralytics wants both keys, even where there is no split.
    data = {**(splits or {"train": "images", "val": "images"}), "names": dict(enumerate(collection.classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(data, allow_unicode=True, sort_keys=False), "utf-8")
    notes = {
        "holds no box that lies mostly outside its image; cut to it": cut,
        "holds no turned box that lies mostly outside its image; left out": lost,
        "needs each image's size; labels left out for want of their image": sizeless,
    }
    return [f"yolo {what}: {count:,}" for what, count in notes.items() if count]
