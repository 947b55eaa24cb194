"""LabelMe and X-AnyLabeling: one JSON file an image."""

import re
from collections.abc import Iterator

import numpy as np

from .entries import Context, Entry, stated_size, stem_of
from .shapes import checked, outline_box, upright_box
from .text import expecting, read_json, to_flag, to_name

SUFFIXES = (".json",)
_NO_BOX = ("point", "points", "line", "linestrip")


def recognises(file: str, head: str) -> bool:
    return bool(re.search(r'"(shapes"\s*:\s*\[|image(Path|Data|Height)"\s*:)', head))


def read(files: list[str], context: Context) -> Iterator[Entry]:
    return (_read_file(file, context) for file in files)


def _read_file(file: str, context: Context) -> Entry:
    data, number = read_json(file), 0
    corners, names, difficult, places = [], [], [], []
    with expecting("a LabelMe file", lambda: f"{file}: shape {number}" if number else file):
        alias = to_name(data.get("imagePath") or "")
        for number, shape in enumerate(data["shapes"], 1):
            kind = shape.get("shape_type") or "polygon"
            if kind in _NO_BOX:
                context.report("not a box", file, f"shape {number}: a {kind} gives no box; left out")
                continue
            points = checked(shape["points"]).reshape(-1, 2)
            if kind == "circle":
                radius = np.hypot(*(points[1] - points[0]))
                corners.append(upright_box(*(points[0] - radius), *(points[0] + radius)))
            else:  # a rectangle is two opposite corners, or all four
                corners.append(outline_box(points, context.oriented))
            names.append(to_name(shape["label"]))
            difficult.append(to_flag(shape.get("difficult") or (shape.get("flags") or {}).get("difficult")))
            places.append(number)
    size = stated_size(data.get("imageWidth"), data.get("imageHeight"))
    objects = context.objects(file, corners, names, difficult=difficult)
    return Entry(file, stem_of(file), objects, places, "shape", alias, size)
