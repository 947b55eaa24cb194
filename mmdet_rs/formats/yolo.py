"""YOLO: one file an image, with lines of a class number and a box, four corners or an outline, in fractions."""

import os
from collections.abc import Iterator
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
from .text import NUMBER, expecting, first_row, format_rows, read_head, read_text, to_name, to_numbers, write_lines

SUFFIXES = (".txt",)
YAML = (".yaml", ".yml")
MAX_YAML_BYTES = 2**20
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
    """The folder of a data set's YAML file. Its ``path`` is often its author's, so it counts only where it exists."""
    stated = _read_yaml(str(file)).get("path")
    elsewhere = (
        isinstance(stated, str) and not (file.parent / "labels").is_dir() and os.path.isdir(file.parent / stated)
    )
    return file.parent / str(stated) if elsewhere else file.parent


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


def _split_folders(data: dict[str, Any]) -> list[tuple[str, str]]:
    """The ends of the image folders that a YAML file gives for each split. Roboflow's start with a stray ``..``."""
    places = [(split, data.get(split)) for split in SPLITS]
    listed = [(split, p) for split, value in places for p in (value if isinstance(value, list) else [value])]
    parts = [
        (split, [n for n in p.replace("\\", "/").split("/") if n.strip(".")])
        for split, p in listed
        if isinstance(p, str)
    ]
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
    context.background = lambda image: os.path.dirname(image) in labelled
    for file in files:
        folder = os.path.dirname(file)
        if folder not in nearest:
            nearest[folder] = _nearest(tables, folder)
        image = context.folder.find(stem_of(file), file, context.folder.split_of(file))
        if entry := _read_file(file, image, nearest[folder], keypoints, context):
            labelled.add(os.path.dirname(str(image)))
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
    rows, lines = context.rows(file, 5)
    try:
        size = image_size(image) if image else None
    except (UserError, OSError):
        size = None
    if size is None:
        message = "its image is missing or unreadable, so its fractions have no size; left out"
        context.report("label without image", file, message, count=max(1, len(rows)))
        return None
    rows = [row[:5] for row in rows] if keypoints else rows
    numbers, corners = np.empty(len(rows)), np.empty((len(rows), 4, 2))
    for length in sorted(set(map(len, rows))):
        chosen = [i for i, row in enumerate(rows) if len(row) == length]
        where = lambda i, chosen=chosen: f"{file}:{lines[chosen[i]]}"  # noqa: E731
        values = to_numbers([rows[i] for i in chosen], length if length > 5 and length % 2 else 5, where, _LAYOUT)
        if (wild := np.abs(values[:, 1:]).min(1) > 2).any():
            raise UserError(f"{where(wild.argmax())}: its coordinates are not fractions; expected {_LAYOUT}")
        numbers[chosen] = values[:, 0]
        corners[chosen] = _corners(values[:, 1:].reshape(len(chosen), -1, 2) * size, context.oriented)
    for number, line in zip(numbers.tolist(), lines):
        if number < 0 or number % 1 or (names is not None and number not in names):
            raise UserError(f"{file}:{line}: class {number:g} is not among the class names, counted from 0; add it")
    classes = [names[number] if names else str(number) for number in numbers.astype(int).tolist()]
    return Entry(
        file, stem_of(file), context.objects(file, corners, classes), lines, path=image, size=size, measured=True
    )


def _corners(points: np.ndarray, oriented: bool | None) -> np.ndarray:
    if points.shape[1] == 2:
        return to_corners(np.hstack([points[:, 0] - points[:, 1] / 2, points[:, 0] + points[:, 1] / 2]))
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
