"""DOTA text: one file an image, with lines of ``x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]``."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..common.errors import UserError
from .entries import Context, Entry, stem_of
from .layouts import image_stem
from .records import Collection
from .text import NUMBER, first_row, format_rows, to_numbers, write_lines

SUFFIXES = (".txt",)
CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter", "container-crane", "airport", "helipad"),
)
_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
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
    rows, lines = context.rows(file, 9)
    corners = to_numbers([row[:8] for row in rows], 8, lambda i: f"{file}:{lines[i]}", _LAYOUT)
    difficult = [_FLAGS.get(row[9]) if len(row) == 10 else None for row in rows]
    names = [row[8] if flag is not None else "" for row, flag in zip(rows, difficult)]
    if None in difficult:
        for i, row in enumerate(rows):
            if difficult[i] is None:
                names[i], difficult[i] = _class_and_flag(row[8:], f"{file}:{lines[i]}")
    return Entry(file, stem_of(file), context.objects(file, corners, names, difficult=difficult), lines)


def _class_and_flag(words: list[str], where: str) -> tuple[str, bool]:
    """The end of a line that has no flag, or a class of several words."""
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
