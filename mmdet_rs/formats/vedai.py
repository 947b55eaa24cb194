"""VEDAI, in both of its layouts: one file for all images, and one file an image."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .entries import Context, Entry, stem_of
from .rows import Rows
from .text import NUMBER, first_row, read_text, to_numbers

SUFFIXES = (".txt",)
CLASSES = {
    **{1: "car", 2: "truck", 4: "tractor", 5: "camping car", 7: "motorcycle", 8: "bus", 9: "van", 10: "other"},
    **{11: "pickup", 23: "boat", 31: "plane"},
}
_COMBINED = "image cx cy angle x1 x2 x3 x4 y1 y2 y3 y4 class contained occluded"
_SINGLE = "cx cy angle class contained occluded x1 x2 x3 x4 y1 y2 y3 y4"


def recognises(file: str, head: str) -> bool:
    row = first_row(head, 14)
    return len(row) in (14, 15) and all(map(NUMBER.fullmatch, row)) and max(map(float, row[1:])) > 2


def read(files: list[str], context: Context) -> Iterator[Entry]:
    """The colour images are read, or the infrared ones if they are asked for or are all there is."""
    context.classes.declare(CLASSES.values(), {name: number for number, name in CLASSES.items()})
    folder = context.folder
    sensors = {found[1] for image in folder.images if (found := re.search(r"_(co|ir)\.\w+$", image.lower()))}
    sensor, other = ("_ir", "_co") if "ir" in context.variants or sensors == {"ir"} else ("_co", "_ir")
    folder.images = [image for image in folder.images if not stem_of(image).lower().endswith(other)]
    context.background = lambda image: True  # images with no vehicle have no line
    # The download holds both layouts, side by side.
    single = [file for file in files if re.fullmatch(r"\d+(_co|_ir)?", stem_of(file))]
    combined = [file for file in files if os.path.basename(file).lower().startswith("annotation")]
    for file in combined or single or files:
        for entry in _read_file(file, context):
            yield replace(entry, image=entry.image + sensor, alias=entry.image)


def _read_file(file: str, context: Context) -> Iterator[Entry]:
    fields, lines = context.rows(file, read_text(file), 14)
    layout = _COMBINED if fields and len(fields[0]) == 15 else _SINGLE
    columns = layout.split()
    values = to_numbers(fields, len(columns), lambda i: f"{file}:{lines[i]}", layout)
    corners = values[:, columns.index("x1") :][:, :8].reshape(-1, 2, 4).transpose(0, 2, 1)
    names = [CLASSES.get(number, f"{number:g}") for number in values[:, columns.index("class")].tolist()]
    rows, own = Rows(file, context.classes), re.sub(r"_(co|ir)$", "", stem_of(file))
    if layout is _SINGLE:
        rows.number([own])
    images = [own] * len(values) if layout is _SINGLE else [f"{n:08d}" for n in values[:, 0].astype(np.int64).tolist()]
    rows.add(images, names, corners, lines)
    return rows.entries()
