"""Exact overlap of horizontal boxes, oriented boxes and quadrilaterals, in float64.

Every function takes ``(n, 4)`` horizontal boxes, ``(n, 5)`` oriented boxes or ``(n, 4, 2)`` corners, in any mix.
A box with no area, a negative side or a value that is not finite overlaps nothing, itself included. Pairs are
found through a tree of bounds, so the cost follows the number of overlaps.
"""

from collections.abc import Iterator
from math import isqrt

import numpy as np
from numpy.typing import DTypeLike

from . import overlap_kernels as kernels
from .boxes import box_sides, to_corners
from .overlap_kernels import AREA, FIRST_GROUP, LAST_GROUP, LEFT, TOP

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
_BATCH = 1 << 18


def tabulate(boxes: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """The table that the kernels take. Boxes of different ``groups`` never overlap."""
    boxes = np.asarray(boxes)
    table = np.zeros((len(boxes), kernels.COLUMNS))
    if not len(boxes):
        return table
    if boxes.shape[1:] not in ((4,), (5,), (4, 2)):
        raise ValueError(f"boxes must have shape (n, 4), (n, 5) or (n, 4, 2), not {boxes.shape}")
    if boxes.ndim == 2:
        with np.errstate(invalid="ignore"):
            sides = box_sides(boxes)
            table[:, :8] = to_corners(boxes).reshape(-1, 8)
        table[(sides[:, 0] < 0) | (sides[:, 1] < 0), :8] = 0
    else:
        table[:, :8] = boxes.reshape(-1, 8)
    if groups is not None:
        table[:, FIRST_GROUP] = table[:, LAST_GROUP] = groups
    kernels.describe(table)
    return table


class BoxTree:
    """A table of boxes, sorted into strips so that neighbours share branches.

    Attributes:
        rows: Where each sorted box stood in the table given.
        table: The sorted table.
        nodes: The bounds of every branch and leaf.
    """

    def __init__(self, table: np.ndarray) -> None:
        count, groups = len(table), table[:, FIRST_GROUP]
        by_x = np.lexsort((table[:, LEFT], groups))
        strips = np.arange(count) // (2 * isqrt(count) + 1)
        self.rows = by_x[np.lexsort((table[by_x, TOP], groups[by_x], strips))]
        self.table = table[self.rows]
        self.nodes = np.empty((2 * count, 6))
        self.nodes[count:] = self.table[:, LEFT : LAST_GROUP + 1]
        kernels.join_bounds(self.nodes)

    def overlaps(self, table: np.ndarray) -> Iterator[Pairs]:
        """Batches of ``(row in table, row in the tree's own table as given, shared area)``, by rising first row."""
        count = len(self.table)
        room = max(count, min(_BATCH, count * len(table)))
        leaves, scratch = np.empty(count, np.int64), np.empty(kernels.SCRATCH)
        pairs, areas = np.empty((2, room), np.int64), np.empty(room)
        start = 0
        while count and start < len(table):
            start, found = kernels.find_pairs(table, start, self.table, self.nodes, leaves, scratch, pairs, areas)
            yield pairs[0, :found].copy(), self.rows[pairs[1, :found]], areas[:found].copy()


def join_pairs(batches: list[Pairs]) -> Pairs:
    """Batches of pairs as one."""
    empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    i, j, values = (np.concatenate(column) for column in zip(empty, *batches))
    return i, j, values


def overlapping_pairs(
    a: np.ndarray, b: np.ndarray, groups_a: np.ndarray | None = None, groups_b: np.ndarray | None = None
) -> Pairs:
    """``(i, j, area)`` for every ``a[i]`` and ``b[j]`` of one group that share some area, by rising ``i``."""
    return join_pairs(list(BoxTree(tabulate(b, groups_b)).overlaps(tabulate(a, groups_a))))


def iou_batches(a: np.ndarray, b: np.ndarray, mode: str = "iou") -> Iterator[Pairs]:
    """Batches of ``(i, j, overlap)`` for the pairs that overlap."""
    first, second = tabulate(a), tabulate(b)
    for i, j, shared in BoxTree(second).overlaps(first):
        yield i, j, _ratio(shared, first[i, AREA], second[j, AREA], mode)


def box_iou(
    a: np.ndarray, b: np.ndarray, aligned: bool = False, mode: str = "iou", dtype: DTypeLike = np.float64
) -> np.ndarray:
    """The ``(len(a), len(b))`` overlaps of all pairs, or with ``aligned`` the ``(len(a),)`` overlaps row by row.

    ``mode`` is ``iou`` for intersection over union, or ``iof`` for intersection over the area of the box from ``a``.
    """
    check_mode(mode)
    if not aligned:
        overlaps = np.zeros((len(a), len(b)), dtype)
        for i, j, values in iou_batches(a, b, mode):
            overlaps[i, j] = values
        return overlaps
    if len(a) != len(b):
        raise ValueError(f"aligned boxes must be equal in number, not {len(a)} and {len(b)}")
    first, second, areas = tabulate(a), tabulate(b), np.empty(len(a))
    kernels.aligned_areas(first, second, np.empty(kernels.SCRATCH), areas)
    rows = np.flatnonzero(areas)
    areas[rows] = _ratio(areas[rows], first[rows, AREA], second[rows, AREA], mode)
    return areas.astype(dtype, copy=False)


def check_mode(mode: str) -> None:
    if mode not in ("iou", "iof"):
        raise ValueError(f"mode must be 'iou' or 'iof', not {mode!r}")


def _ratio(shared: np.ndarray, first: np.ndarray, second: np.ndarray, mode: str) -> np.ndarray:
    return shared / (first + second - shared if mode == "iou" else first)
