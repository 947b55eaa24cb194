"""COCO results: a list of scored boxes, with images and classes by id."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from ..common.errors import UserError
from ..geometry.boxes import to_corners
from .classes import ClassTable, class_key
from .coco import ROUNDING, Annotations, category_ids, image_ids, line_of
from .records import Collection
from .rows import Rows
from .text import read_json, read_text

_IMAGE, _CATEGORY = ("image_id", "file_name"), ("category_id", "category_name")


class _Result(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A result as detectors write it. Decoding these in C is several times as fast as the hook, which takes any."""

    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None
    category_name: str | None = None
    segmentation: tuple[tuple[float, float, float, float, float, float, float, float]] | None = None


def read(file: str, labels: Collection, classes: ClassTable) -> Rows:
    """Results go by ``file_name`` and ``category_name`` where they have them, as ours do, and by id otherwise."""
    packed = Annotations(file, None, scored=True)
    try:
        table = _table(msgspec.json.decode(read_text(file), type=list[_Result]), packed)
    except (msgspec.DecodeError, RecursionError):
        data = read_json(file, packed)
        items = data.get("annotations") if isinstance(data, dict) else data
        if not isinstance(items, list) or items.count(None) < len(items):
            message = "not COCO results; expected a list of image_id, category_id, bbox and score"
            raise UserError(f"{file}: {message}") from None
        table = packed.take()
    rows = Rows(file, classes, "annotation", partial(line_of, file))
    packed.add_to(rows, table, _image_namer(packed, labels), _class_namer(labels))
    return rows


def _table(results: list[_Result], packed: Annotations) -> np.ndarray:
    """The same table as the hook would make."""

    def column(name: str) -> Iterator[Any]:
        return map(attrgetter(name), results)

    table = np.zeros((len(results), 13), order="F")
    bounds = np.fromiter(chain.from_iterable(column("bbox")), np.float64, 4 * len(results)).reshape(-1, 4)
    outlined = np.flatnonzero(np.fromiter(map(bool, column("segmentation")), bool, len(results)))
    outlines = np.fromiter(chain.from_iterable(s[0] for s in column("segmentation") if s), np.float64).reshape(-1, 4, 2)
    with np.errstate(over="ignore", invalid="ignore"):
        bounds[:, 2:] += bounds[:, :2]
        agree = np.abs(np.hstack([outlines.min(1), outlines.max(1)]) - bounds[outlined]).sum(1) <= ROUNDING
    table[:, :8] = to_corners(bounds).reshape(-1, 8)
    table[outlined[agree], :8] = outlines[agree].reshape(-1, 8)
    table[:, 8] = np.fromiter(column("score"), np.float64, len(results))
    for place, numbers, names in (11, packed.images, _IMAGE), (12, packed.categories, _CATEGORY):
        # Plain ids are quicker to look up than pairs.
        named = any(column(names[1]))
        keys = list(map(attrgetter(*names), results) if named else column(names[0]))
        distinct = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        table[:, place] = np.fromiter(map(distinct.__getitem__, keys), np.int64, len(keys))
        numbers.update(distinct if named else {(key, None): number for key, number in distinct.items()})
    return table


def _image_namer(packed: Annotations, labels: Collection) -> Callable[[tuple[Any, Any]], Any]:
    """An id that is a string, and not one of the labels' ids, is the image's name."""
    ids = [scene.id for scene in labels.scenes if scene.id is not None]
    if len(set(ids)) < len(ids) and any(name is None for _, name in packed.images):
        raise UserError(f"{labels.source}: its files use the same image ids; give the one that {packed.file} is for")
    by_id = {str(i): scene.name for i, scene in zip(image_ids(labels.scenes), labels.scenes)}
    return lambda key: key[1] or by_id.get(str(key[0])) or (isinstance(key[0], str) and key[0])


def _class_namer(labels: Collection) -> Callable[[tuple[Any, Any]], Any]:
    by_id = dict(zip(map(str, category_ids(labels)), labels.classes))
    by_id |= {class_key(name): name for name in labels.classes if not name.isdigit()}
    return lambda key: key[1] or by_id.get(class_key(key[0]) if isinstance(key[0], str) else str(key[0]))
