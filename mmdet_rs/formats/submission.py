"""DOTA submission files: one a class, with lines of ``image score`` and four corners (Task 1) or a box (Task 2)."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..common.files import write_text
from ..geometry.boxes import fit_boxes, to_corners
from ..raster.find import walk
from .classes import ClassTable, class_key
from .dota import one_word
from .layouts import image_stem
from .names import file_names
from .records import Collection
from .rows import Rows
from .text import format_rows, plain_table, read_text, split_lines, split_rows, to_numbers

_NAME = re.compile(r"task([12])_(.+)\.txt", re.IGNORECASE)
_LAYOUTS = {"1": "image score x1 y1 x2 y2 x3 y3 x4 y4", "2": "image score xmin ymin xmax ymax"}


def read(path: Path, labels: Collection, classes: ClassTable) -> Iterator[Rows]:
    """A folder of submission files, or one of them. Where both tasks are there, Task 1 is read."""
    named = [(_NAME.fullmatch(os.path.basename(f)), f) for f in (walk(path) if path.is_dir() else [str(path)])]
    files = [(found[1], found[2], file) for found, file in named if found]
    if not files:
        raise UserError(f"{path}: holds no Task1_<class>.txt or Task2_<class>.txt; give those, or a file of detections")
    task, seen = min(files)[0], dict[str, str]()
    ours = dict(zip(_file_classes(labels), labels.classes))
    for _, name, file in (item for item in files if item[0] == task):
        name = ours.get(name, name)
        if seen.setdefault(class_key(name), file) != file:
            raise UserError(f"{file}: is for the same class as {seen[class_key(name)]}; give one set of results")
        yield _read_file(file, name, _LAYOUTS[task], classes)


def _read_file(file: str, name: str, layout: str, classes: ClassTable) -> Rows:
    count, text = layout.count(" "), read_text(file)
    plain, columns = split_lines(file, text), np.dtype([("image", object), ("values", float, count)])
    table = plain_table(plain, columns)
    if table is None:  # an image's name may hold spaces, so the numbers are counted from the end
        table = plain_table(["\t".join(line.rsplit(None, count)) for line in plain], columns, "\t")
    if table is not None:
        images, values, lines = table["image"].tolist(), table["values"], np.arange(1, len(table) + 1)
    else:
        fields, lines = split_rows(file, text, count + 1, lambda line: None)
        images, ends = [" ".join(row[:-count]) for row in fields], [row[max(1, len(row) - count) :] for row in fields]
        values = to_numbers(ends, count, lambda i: f"{file}:{lines[i]}", layout)
    corners = values[:, 1:] if count == 9 else to_corners(values[:, 1:])
    rows = Rows(file, classes)
    rows.add(images, [name] * len(images), corners, lines, scores=values[:, 0])
    return rows


def _file_classes(collection: Collection) -> list[str]:
    return file_names([one_word(name) for name in collection.classes])


def write(collection: Collection, folder: Path, task: int) -> None:
    """A file for every class, empty ones too."""
    stems = Counter(image_stem(scene.name) for scene in collection.scenes)
    lines: list[list[str]] = [[] for _ in collection.classes]
    for scene in collection.scenes:
        image, objects = image_stem(scene.name), scene.objects
        image = " ".join((image if stems[image] == 1 else scene.name).split())
        boxes = format_rows(objects.corners if task == 1 else fit_boxes(objects.corners, oriented=False), " ")
        for label, score, box in zip(objects.labels.tolist(), objects.scores.tolist(), boxes):
            lines[label].append(f"{image} {score:.9g} {box}\n")
    for name, text in zip(_file_classes(collection), lines):
        write_text(folder / f"Task{task}_{name}.txt", "".join(text))
