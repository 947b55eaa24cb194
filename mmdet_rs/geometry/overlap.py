"""Exact overlap of horizontal boxes, oriented boxes and quadrilaterals, in float64.

Every function takes ``(n, 4)`` horizontal boxes, ``(n, 5)`` oriented boxes or ``(n, 4, 2)`` corners, in any mix.
A box with no area, a negative side or a value that is not finite overlaps nothing, itself included. Pairs are
found through a tree of bounds, so the cost follows the number of overlaps.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from . import overlap_kernels as kernels
from .overlap_kernels import AREA, BOTTOM, LEFT, RIGHT, TOP

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
_BATCH = 1 << 18


def tabulate(boxes: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """The table that the kernels take. Boxes of different ``groups``, which are whole numbers, never overlap."""
    boxes, count = np.require(boxes, np.float64, ["C", "W"]), len(boxes)
    table = np.empty((count, kernels.COLUMNS))
    if count:
        if boxes.shape[1:] not in ((4,), (5,), (4, 2)):
            raise ValueError(f"boxes must have shape (n, 4), (n, 5) or (n, 4, 2), not {boxes.shape}")
        numbers = np.zeros(count, np.int64)
        if groups is not None:
            numbers[:] = groups
        kernels.describe(boxes.reshape(count, -1), numbers, table)
    return table


class BoxTree:
    """A table of boxes, sorted along a curve so that neighbours share branches: a packed Hilbert R-tree.

    Attributes:
        rows: Where each sorted box stood in the table given.
        table: The sorted table.
    """

    def __init__(self, table: np.ndarray) -> None:
        count = len(table)
        keys = np.empty(count, np.int64)
        with np.errstate(invalid="ignore"):
            by_x, by_y = (table[:, LEFT] + table[:, RIGHT]).argsort(), (table[:, TOP] + table[:, BOTTOM]).argsort()
        kernels.curve_keys(table, by_x, by_y, keys)
        self.rows = keys.argsort()
        self.table = table.take(self.rows, 0)
        starts = [0, count]
        while (size := starts[-1] - starts[-2]) > 1:
            starts.append(starts[-1] + ((size - 1) >> kernels.FAN_BITS) + 1)
        nodes, levels, runs = np.empty((starts[-1], 4)), np.array(starts, np.int64), np.empty((count + 1, 2), np.int64)
        self._tree = self.table, nodes, levels, runs[: kernels.build(self.table, nodes, levels, runs) + 1]

    def arguments(self) -> tuple[np.ndarray, ...]:
        """What a kernel needs to search the tree, with working space of its own, so that threads may share a tree."""
        return *self._tree, np.empty((2, len(self.table)), np.int64), np.empty(kernels.SCRATCH)

    def overlaps(self, table: np.ndarray, least: float = 0.0) -> Iterator[Pairs]:
        """Batches of ``(row in table, row in the tree's own table as given, shared area)``, by rising first row.

        Pairs that share no more than the fraction ``least`` of the first box are passed over, mostly without clipping.
        """
        count, arguments = len(self.table), self.arguments()
        room = max(count, min(_BATCH, count * len(table)))
        pairs, areas = np.empty((2, room), np.int64), np.empty(room)
        start = 0
        while count and start < len(table):
            start, found = kernels.find_pairs(table, start, float(least), *arguments, pairs, areas)
            yield pairs[0, :found].copy(), self.rows.take(pairs[1, :found]), areas[:found].copy()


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
