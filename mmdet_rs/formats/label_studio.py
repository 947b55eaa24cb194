"""Label Studio's own exports, JSON and JSON-MIN: rectangles, turned or not, and polygons, in percent of the image."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..raster.find import IMAGE_SUFFIXES, suffix_of
from .classes import UNNAMED
from .entries import Context, Entry, split_in_name, stated_size
from .shapes import checked, outline_box, upright_box
from .text import expecting, read_json, to_name

SUFFIXES = (".json",)


def recognises(file: str, head: str) -> bool:
    return head.lstrip().startswith("[") and bool(
        re.search(r'"annotations"\s*:\s*\[|"annotation_id"|"original_width"', head)
    )


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for file in files:
        yield from _read_file(file, context)


def _read_file(file: str, context: Context) -> Iterator[Entry]:
    tasks, number = read_json(file), 0
    with expecting("a Label Studio task", lambda: f"{file}: task {number}" if number else file):
        for number, task in enumerate(tasks, 1):
            if "annotations" not in task:
                task = _in_full(task)
            links = [value for value in task["data"].values() if isinstance(value, str)]
            links = [unquote(re.sub(r"^.*\?d=|\?.*$", "", link)) for link in links]
            name = to_name(next((link for link in links if suffix_of(link) in IMAGE_SUFFIXES), None))
            done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
            if len(done) > 1:
                context.report("labelled twice", file, f"task {number}: only its last annotation is read")
            if done:
                yield _read_task(file, number, name, done[-1]["result"], context)


def _in_full(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN keeps each shape's values in a list that is named after the tool which drew it."""
    shapes = [item for items in task.values() if isinstance(items, list) for item in items if isinstance(item, dict)]
    return {"data": task, "annotations": [{"result": [{**shape, "value": shape} for shape in shapes]}]}


def _read_task(file: str, number: int, name: str, results: list[Any], context: Context) -> Entry:
    # A shape and its label may be two results with one id.
    regions: dict[Any, dict[str, Any]] = {}
    for i, result in enumerate(results):
        if "original_width" in result:
            region = regions.setdefault(result.get("id", i), {})
            region.update(result["value"], size=(result["original_width"], result["original_height"]))
    corners, names, size = [], [], None
    for region in regions.values():
        size = stated_size(*region["size"])
        if "points" not in region and "height" not in region:
            context.report("not a box", file, f"task {number}: only rectangles and polygons give boxes; left out")
            continue
        corners.append(_corners(region, checked(region["size"]) / 100, context.oriented))
        names.append(next((to_name(v[0]) for key, v in region.items() if key.endswith("labels") and v), UNNAMED))
    # An upload gets eight hex digits before its name.
    alias = re.sub(r"^[0-9a-f]{8}-", "", name.rpartition("/")[2])
    objects = context.objects(file, corners, names)
    return Entry(file, name, objects, [number] * len(names), "task", alias, size, split=split_in_name(file))


def _corners(region: dict[str, Any], scale: np.ndarray, oriented: bool | None) -> list[float]:
    if "points" in region:
        return outline_box(checked(region["points"]) * scale, oriented)
    origin, sides = checked([[region["x"], region["y"]], [region["width"], region["height"]]]) * scale
    angle = np.radians(float(checked(region.get("rotation") or 0)))  # clockwise, about the first corner
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return checked(np.reshape(upright_box(0, 0, *sides), (4, 2)) @ turn + origin).ravel().tolist()
