"""The compiled loops behind ``overlap`` and ``nms``. They share a file because Numba's cache watches only one.

Boxes arrive as a *table*, one float64 row a box, with the columns named below. The kernels allocate nothing and
each has one signature, which keeps the first call's compilation short.
"""

import numpy as np

from ..common.jit import jit

# Columns 0 to 7 hold the corners. The group acts as a third axis, so that one tree keeps groups apart.
LEFT, TOP, FIRST_GROUP, RIGHT, BOTTOM, LAST_GROUP, AREA, SHAPE = range(8, 16)
COLUMNS = 16
UPRIGHT, CONVEX, CONCAVE = 0.0, 1.0, 2.0
# Two lists of x, y points. Each of four clips can lengthen a list by half.
SCRATCH = (2, 48)

_entry = jit(nogil=True, error_model="numpy")
_helper = jit(cache=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


@_helper
def _turn(table: np.ndarray, row: int, corner: int) -> float:
    """The cross product of the two sides that meet at a corner."""
    before, here, after = (2 * corner + 6) & 7, 2 * corner, (2 * corner + 2) & 7
    x, y = table[row, here], table[row, here + 1]
    return (x - table[row, before]) * (table[row, after + 1] - y) - (y - table[row, before + 1]) * (
        table[row, after] - x
    )


@_helper
def _swap(table: np.ndarray, row: int, a: int, b: int) -> None:
    for axis in range(2):
        table[row, 2 * a + axis], table[row, 2 * b + axis] = table[row, 2 * b + axis], table[row, 2 * a + axis]


@_helper
def _signed_area(table: np.ndarray, row: int) -> float:
    t = table[row]
    return ((t[4] - t[0]) * (t[7] - t[3]) - (t[5] - t[1]) * (t[6] - t[2])) / 2


@_entry
def describe(table: np.ndarray) -> None:
    """Fill in bounds, area and shape, and put corners in positive order with any dent first.

    A self-crossing outline is untangled. A box with no area, or not finite, gets bounds that touch nothing.
    """
    for row in range(len(table)):
        for corner in range(2):
            turn = _turn(table, row, corner)
            if turn * _turn(table, row, corner + 1) > 0:
                opposite, last = _turn(table, row, corner + 2), _turn(table, row, (corner + 3) & 3)
                if turn * opposite < 0 and turn * last < 0:
                    _swap(table, row, corner, corner + 1)
        area = _signed_area(table, row)
        if area < 0:
            _swap(table, row, np.int64(1), np.int64(3))
        t = table[row]
        t[AREA], t[SHAPE] = abs(area), CONVEX
        t[LEFT], t[TOP], t[RIGHT], t[BOTTOM] = np.inf, np.inf, -np.inf, -np.inf
        if not 0 < t[AREA] < np.inf:
            t[AREA] = 0
            continue
        upright = True
        for corner in range(4):
            x, y = t[2 * corner], t[2 * corner + 1]
            t[LEFT], t[TOP], t[RIGHT], t[BOTTOM] = min(t[LEFT], x), min(t[TOP], y), max(t[RIGHT], x), max(t[BOTTOM], y)
            upright &= x == t[(2 * corner + 2) & 7] or y == t[(2 * corner + 3) & 7]
        if upright:
            t[SHAPE] = UPRIGHT
        for corner in range(4):
            if _turn(table, row, corner) < 0:
                t[SHAPE] = CONCAVE
                for step in range(3 * corner):
                    _swap(table, row, step % 3, step % 3 + 1)
                break


@_helper
def _clipped_area(a: np.ndarray, i: int, b: np.ndarray, j: int, first: int, sides: int, scratch: np.ndarray) -> float:
    """The area of box ``i`` inside the convex outline of ``sides`` corners of box ``j`` (Sutherland–Hodgman)."""
    # A nearby origin keeps the products small, however far out the boxes lie.
    origin_x, origin_y = a[i, 0], a[i, 1]
    for corner in range(4):
        scratch[0, 2 * corner], scratch[0, 2 * corner + 1] = (
            a[i, 2 * corner] - origin_x,
            a[i, 2 * corner + 1] - origin_y,
        )
    count = 8
    for side in range(sides):
        source = side & 1
        start, end = 2 * (first + side) & 7, 2 * (first + (side + 1) % sides) & 7
        x0, y0 = b[j, start] - origin_x, b[j, start + 1] - origin_y
        dx, dy = b[j, end] - origin_x - x0, b[j, end + 1] - origin_y - y0
        last_x, last_y = scratch[source, count - 2], scratch[source, count - 1]
        last_depth = dx * (last_y - y0) - dy * (last_x - x0)
        kept = 0
        for point in range(0, count, 2):
            x, y = scratch[source, point], scratch[source, point + 1]
            depth = dx * (y - y0) - dy * (x - x0)
            if depth * last_depth < 0:
                share = last_depth / (last_depth - depth)
                scratch[1 - source, kept] = last_x + share * (x - last_x)
                scratch[1 - source, kept + 1] = last_y + share * (y - last_y)
                kept += 2
            if depth >= 0:
                scratch[1 - source, kept], scratch[1 - source, kept + 1] = x, y
                kept += 2
            last_x, last_y, last_depth = x, y, depth
        count = kept
        if count < 6:
            return 0.0
    points = scratch[sides & 1]
    twice = points[count - 2] * points[1] - points[count - 1] * points[0]
    for point in range(2, count, 2):
        twice += points[point - 2] * points[point + 1] - points[point - 1] * points[point]
    return twice / 2


@_helper
def _intersection(a: np.ndarray, i: int, b: np.ndarray, j: int, floor: float, scratch: np.ndarray) -> float:
    """The area that two boxes share; 0 if their bounds already show that it cannot exceed ``floor``."""
    width = min(a[i, RIGHT], b[j, RIGHT]) - max(a[i, LEFT], b[j, LEFT])
    height = min(a[i, BOTTOM], b[j, BOTTOM]) - max(a[i, TOP], b[j, TOP])
    most = min(width * height, min(a[i, AREA], b[j, AREA]))
    if width <= 0 or height <= 0 or most <= floor:
        return 0.0
    if a[i, SHAPE] == UPRIGHT and b[j, SHAPE] == UPRIGHT:
        return most
    # A dented outline is the two triangles that meet at its dent.
    parts = 2 if b[j, SHAPE] == CONCAVE else 1
    area = 0.0
    for part in range(parts):
        area += _clipped_area(a, i, b, j, 2 * part, 5 - parts, scratch)
    return most if area > most * (1 - 1e-12) else max(area, 0.0)


@_entry
def aligned_areas(a: np.ndarray, b: np.ndarray, scratch: np.ndarray, areas: np.ndarray) -> None:
    """The area that each row of ``a`` shares with the same row of ``b``."""
    for row in range(len(a)):
        areas[row] = _intersection(a, row, b, row, np.float64(0), scratch)


@_entry
def join_bounds(tree: np.ndarray) -> None:
    """Complete a binary tree whose second half holds the leaves: node ``k`` bounds nodes ``2k`` and ``2k + 1``."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        for axis in range(3):
            tree[node, axis] = min(tree[2 * node, axis], tree[2 * node + 1, axis])
            tree[node, axis + 3] = max(tree[2 * node, axis + 3], tree[2 * node + 1, axis + 3])


@_helper
def _touching(tree: np.ndarray, table: np.ndarray, row: int, leaves: np.ndarray) -> int:
    """List in ``leaves`` the tree's leaves whose bounds overlap those of one box, and return their number."""
    left, top, right, bottom = table[row, LEFT], table[row, TOP], table[row, RIGHT], table[row, BOTTOM]
    group, first_leaf = table[row, FIRST_GROUP], len(tree) // 2
    node, count = 1, 0
    while True:
        across = (tree[node, 0] < right) & (tree[node, 3] > left) & (tree[node, 1] < bottom) & (tree[node, 4] > top)
        if across & (tree[node, 2] <= group) & (tree[node, 5] >= group):
            if node < first_leaf:
                node *= 2
                continue
            leaves[count] = node - first_leaf
            count += 1
        while node & 1:
            node >>= 1
        if node == 0:
            return count
        node += 1


@_entry
def find_pairs(
    a: np.ndarray,
    start: int,
    b: np.ndarray,
    tree: np.ndarray,
    leaves: np.ndarray,
    scratch: np.ndarray,
    pairs: np.ndarray,
    areas: np.ndarray,
) -> tuple[int, int]:
    """Write overlapping rows, from row ``start`` of ``a`` on, until full. Returns the next row and the count."""
    count = 0
    for i in range(start, len(a)):
        touching = _touching(tree, a, i, leaves)
        if count + touching > len(areas):
            return i, count
        for leaf in range(touching):
            area = _intersection(a, i, b, leaves[leaf], np.float64(0), scratch)
            if area > 0:
                pairs[0, count], pairs[1, count], areas[count] = i, leaves[leaf], area
                count += 1
    return len(a), count


@_entry
def suppress(
    table: np.ndarray,
    tree: np.ndarray,
    order: np.ndarray,
    threshold: float,
    leaves: np.ndarray,
    scratch: np.ndarray,
    pending: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Greedy NMS over the rows in ``order``. ``pending`` starts all true; ``kept`` is indexed like ``order``."""
    for rank in range(len(order)):
        i = order[rank]
        kept[rank] = pending[i]
        if not pending[i]:
            continue
        pending[i] = False
        for leaf in range(_touching(tree, table, i, leaves)):
            j = leaves[leaf]
            if pending[j]:
                both = table[i, AREA] + table[j, AREA]
                area = _intersection(table, i, table, j, both * threshold / (1 + threshold) * (1 - 1e-9), scratch)
                pending[j] = area <= threshold * (both - area)
