"""DOTA text: one file an image, with lines of ``x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]``."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from .entries import Context, Entry, stem_of
from .layouts import image_stem
from .records import Collection
from .text import (
    DOTA_HEADER,
    NUMBER,
    first_row,
    format_rows,
    plain_table,
    read_text,
    split_lines,
    to_numbers,
    write_lines,
)

SUFFIXES = (".txt",)
CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter", "container-crane", "airport", "helipad"),
)
_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_COLUMNS = np.dtype([("corners", float, 8), ("name", object), ("flag", object)])
_FLAGS = {"0": False, "1": True, "2": True, "0.0": False, "1.0": True, "2.0": True, "false": False, "true": True}


def recognises(file: str, head: str) -> bool:
    row = first_row(head, 9)
    if len(row) < 9 or not all(NUMBER.fullmatch(field) for field in row[:8]):
        return head.lstrip().lower().startswith(("imagesource", "gsd:"))
    # With numbers for class names, only the size of the coordinates tells DOTA from YOLO.
    return not NUMBER.fullmatch(row[8]) or (len(row) <= 10 and max(map(float, row[1:8])) > 2)


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for names in context.class_lists().values():
        context.classes.declare(names)
    return (_read_file(file, context) for file in files)


def _read_file(file: str, context: Context) -> Entry:
    text = read_text(file)
    plain = split_lines(file, text)
    start = next((i for i, line in enumerate(plain) if not DOTA_HEADER.match(line)), 0)
    table = plain_table(plain[start:], _COLUMNS) if "#" not in text else None
    if table is not None and _FLAGS.keys() >= set(flags := table["flag"].tolist()):
        objects = context.objects(
            file, table["corners"].copy(), table["name"].tolist(), difficult=[*map(_FLAGS.get, flags)]
        )
        return Entry(file, stem_of(file), objects, range(start + 1, len(plain) + 1))
    return _read_carefully(file, text, context)


def _read_carefully(file: str, text: str, context: Context) -> Entry:
    rows, lines = context.rows(file, text, 9)
    corners = to_numbers([row[:8] for row in rows], 8, lambda i: f"{file}:{lines[i]}", _LAYOUT)
    ends = [_class_and_flag(row[8:], f"{file}:{line}") for row, line in zip(rows, lines.tolist())]
    objects = context.objects(file, corners, [name for name, _ in ends], difficult=[flag for _, flag in ends])
    return Entry(file, stem_of(file), objects, lines)


def _class_and_flag(words: list[str], where: str) -> tuple[str, bool]:
    """The end of a line: a class of one word or several, and perhaps a flag."""
    flagged = len(words) > 1 and words[-1].lower() in _FLAGS
    name = words[:-1] if flagged else words
    if not name or (len(name) > 1 and (NUMBER.fullmatch(name[0]) or NUMBER.fullmatch(name[-1]))):
        raise UserError(f"{where}: has {8 + len(words)} fields, with no clear class; expected {_LAYOUT}")
    return " ".join(name), flagged and _FLAGS[words[-1].lower()]


def one_word(name: str) -> str:
    """A class name as DOTA spells it."""
    return re.sub(r"\s+", "-", name)


def write(collection: Collection, folder: Path) -> None:
    """``labelTxt/`` in each split's folder, and ``classes.txt``, which keeps the classes' order and spelling."""
    words = [one_word(name) for name in collection.classes]
    for scene in collection.scenes:
        objects = scene.objects
        flags = (objects.difficult | objects.crowd).tolist()
        rows = zip(format_rows(objects.corners, " "), objects.labels.tolist(), flags)
        lines = (f"{corners} {words[label]} {difficult:d}" for corners, label, difficult in rows)
        write_lines(folder / (scene.split or "") / "labelTxt" / f"{image_stem(scene.name)}.txt", lines)
    write_lines(folder / "classes.txt", collection.classes)
