"""CVAT's own XML for images: boxes, turned boxes, ellipses, polygons and masks."""

import re
from collections.abc import Iterator
from functools import cache, partial
from xml.etree.ElementTree import Element

from ..common.errors import UserError
from ..raster.xml import element_lines, read_xml
from .entries import Context, Entry, split_in_name, stated_size
from .layouts import split_of
from .shapes import checked, outline_box, turned_box
from .text import expecting, to_flag, to_name

SUFFIXES = (".xml",)
_SHAPES = ("box", "ellipse", "polygon", "mask")


def recognises(file: str, head: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", head, re.IGNORECASE))


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for file in files:
        yield from _read_file(file, context)


def _read_file(file: str, context: Context) -> Iterator[Entry]:
    root = read_xml(file)
    if root.find("track") is not None:
        raise UserError(f"{file}: holds video tracks; export it as 'CVAT for images'")
    context.classes.declare(to_name(name.text or "") for name in root.iterfind("meta/*/labels/label/name"))
    order = {item: i for i, item in enumerate(item for item in root.iter() if item.tag in ("image", *_SHAPES))}
    lines = cache(partial(element_lines, file, "image", *_SHAPES))
    with expecting("a CVAT shape", lambda: f"{file}:{lines()[order[item]]}"):
        for image in root.iter("image"):
            item, shapes = image, [shape for shape in image if shape.tag in _SHAPES]
            name = to_name(image.attrib["name"])
            corners, names, difficult = [], [], []
            for item in shapes:
                corners.append(checked(_corners(item, context.oriented)))
                names.append(to_name(item.attrib["label"]))
                difficult.append(any(a.get("name") == "difficult" and to_flag(a.text) for a in item))
            if others := sum(shape.tag not in (*_SHAPES, "tag") for shape in image):
                context.report("not a box", file, f"{name}: points and lines give no box; left out", count=others)
            yield Entry(
                file,
                name,
                context.objects(file, corners, names, difficult=difficult),
                partial(lambda shapes: [lines()[order[shape]] for shape in shapes], shapes),
                size=stated_size(image.get("width"), image.get("height")),
                split=split_of(image.get("subset", "")) or split_in_name(file),
            )


def _corners(shape: Element, oriented: bool | None) -> list[float]:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        return outline_box([point.split(",") for point in shape.attrib["points"].split(";")], oriented)
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
        x1, y1, x2, y2 = cx - rx, cy - ry, cx + rx, cy + ry
    elif shape.tag == "mask":
        x1, y1, width, height = numbers("left", "top", "width", "height")
        x2, y2 = x1 + width, y1 + height
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return turned_box(x1, y1, x2, y2, float(shape.get("rotation", 0)))
