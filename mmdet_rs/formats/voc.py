"""Pascal VOC XML, with the turned boxes of roLabelImg, DIOR-R, SSDD and CVAT."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ..common.errors import UserError
from ..raster.xml import element_lines, read_xml
from .entries import Context, Entry, stated_size, stem_of
from .shapes import checked, outline_box, turned_box, upright_box
from .text import expecting, to_flag, to_name, to_numbers

SUFFIXES = (".xml",)
_BOUNDS = ("xmin", "ymin", "xmax", "ymax")
_NUMBERED = tuple(f"{axis}{i}" for i in "1234" for axis in "xy")
_NAMED = tuple(f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")
_TURNED = ("robndbox", "rotated_bndbox", "polygon")


def recognises(file: str, head: str) -> bool:
    return bool(re.search(r"<annotation[\s>/]", head, re.IGNORECASE))


def read(files: list[str], context: Context) -> Iterator[Entry]:
    return (_read_file(file, context) for file in files)


def _read_file(file: str, context: Context) -> Entry:
    root = read_xml(file)
    if root.tag != "annotation":
        raise UserError(f"{file}: starts with <{root.tag}>, not VOC's <annotation>; move it out of the folder")
    lines = partial(element_lines, file, "object")
    corners, names, difficult = list[Any](), list[str](), list[bool]()
    with expecting("a VOC object", lambda: f"{file}:{lines()[len(corners)]}"):
        for item in root.iter("object"):
            names.append(to_name(item.findtext("name") or None))
            flag = item.findtext("difficult", "0")
            difficult.append(flag != "0" and to_flag(flag))
            corners.append(_corners(item, context.oriented))
    values = to_numbers(corners, 8, lambda i: f"{file}:{lines()[i]}", "coordinates in pixels")
    size = root.find("size")
    stated = None if size is None else stated_size(size.findtext("width"), size.findtext("height"))
    objects = context.objects(file, values, names, difficult=difficult)
    # Files are renamed more often than their <filename> is brought up to date.
    return Entry(file, stem_of(file), objects, lines, alias=to_name(root.findtext("filename", "")), size=stated)


def _numbers(box: Element, tags: tuple[str, ...]) -> list[float]:
    try:
        return [*map(float, map(box.findtext, tags))]  # type: ignore[arg-type]
    except (TypeError, ValueError):  # a decimal comma, or a fault to name
        values = {child.tag: child.text or "" for child in box}
        return [float(values[tag].replace(",", ".")) for tag in tags]


def _corners(item: Element, oriented: bool | None) -> list[float]:
    parts = {child.tag: child for child in item}
    turned = None if parts.keys().isdisjoint(_TURNED) else next(parts[tag] for tag in _TURNED if tag in parts)
    if turned is None or (oriented is False and "bndbox" in parts):
        box = parts["bndbox"]
        if box.find("xmin") is None and box.find("x1") is not None:
            return _numbers(box, _NUMBERED if box.find("x4") is not None else ("x0", "y0", *_NUMBERED[:6]))
        if oriented and "segm" in parts:  # SSDD's outlines
            return outline_box([(point.text or "").split(",") for point in parts["segm"]], oriented)
        x1, y1, x2, y2 = _numbers(box, _BOUNDS)
        if "attributes" not in parts:
            return upright_box(x1, y1, x2, y2)
        named = {a.findtext("name"): a.findtext("value") for a in parts["attributes"]}
        return turned_box(x1, y1, x2, y2, float(named.get("rotation") or 0))
    tags = [child.tag for child in turned]
    if _NAMED[0] in tags:
        return _numbers(turned, _NAMED)
    if "cx" in tags:
        cx, cy, w, h, angle = checked(_numbers(turned, ("cx", "cy", "w", "h", "angle"))).tolist()
        return turned_box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2, np.degrees(angle))
    count = sum(bool(re.fullmatch(r"x\d+", tag)) for tag in tags)
    return outline_box(_numbers(turned, tuple(f"{a}{i + 1}" for i in range(max(count, 1)) for a in "xy")), oriented)
