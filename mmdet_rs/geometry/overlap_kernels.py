"""The compiled loops behind ``overlap`` and ``nms``. They share a file because Numba's cache watches only one.

Boxes arrive as a *table*, one float64 row a box, with the columns named below. The kernels allocate nothing and
each has one signature, which keeps the first call's compilation short.
"""

import math

import numpy as np

from ..common.jit import jit

# Columns 0 to 7 hold the corners.
LEFT, TOP, RIGHT, BOTTOM, GROUP, AREA, SHAPE = range(8, 15)
COLUMNS = 15
UPRIGHT, CONVEX, CONCAVE = 0.0, 1.0, 2.0
# Two lists of x, y points. Each of four clips can lengthen a list by half.
SCRATCH = (2, 48)
# A node of the tree has 2³ children. A search starts at the lowest level where its group spans few nodes.
FAN_BITS = 3
_FEW_NODES = 32

# Without Numba's runtime (_nrt), taking a row of an array costs no reference counting.
_entry = jit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
_helper = jit(
    cache=False, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)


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


@_helper
def _place(box: np.ndarray, t: np.ndarray) -> None:
    """Write the corners of a box of 4, 5 or 8 numbers. One with a negative side gets none."""
    if len(box) == 8:
        for column in range(8):
            t[column] = box[column]
    elif len(box) == 4 and box[0] < box[2] and box[1] < box[3]:
        t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7] = box[0], box[1], box[2], box[1], box[2], box[3], box[0], box[3]
    elif len(box) == 5 and box[2] > 0 and box[3] > 0:
        cos, sin = math.cos(box[4]) / 2, math.sin(box[4]) / 2
        for corner in range(4):
            along, across = box[2] * (((corner + 1) & 2) - 1), box[3] * ((corner & 2) - 1)
            t[2 * corner] = along * cos - across * sin + box[0]
            t[2 * corner + 1] = along * sin + across * cos + box[1]
    else:
        for column in range(8):
            t[column] = 0


@_entry
def describe(boxes: np.ndarray, groups: np.ndarray, table: np.ndarray) -> None:
    """Fill in a table, with corners in positive order and any dent first.

    A self-crossing outline is untangled. A box with no area, or not finite, gets bounds that touch nothing.
    """
    for row in range(len(table)):
        t = table[row]
        _place(boxes[row], t)
        t[GROUP] = groups[row]
        area = (t[4] - t[0]) * (t[5] - t[1])
        if boxes.shape[1] == 4 and 0 < area < np.inf:
            t[LEFT], t[TOP], t[RIGHT], t[BOTTOM], t[AREA], t[SHAPE] = t[0], t[1], t[4], t[5], area, UPRIGHT
            continue
        for corner in range(2):
            turn = _turn(table, row, corner)
            if turn * _turn(table, row, corner + 1) > 0:
                opposite, last = _turn(table, row, corner + 2), _turn(table, row, (corner + 3) & 3)
                if turn * opposite < 0 and turn * last < 0:
                    _swap(table, row, corner, corner + 1)
        area = _signed_area(table, row)
        if area < 0:
            _swap(table, row, np.int64(1), np.int64(3))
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
def curve_keys(table: np.ndarray, by_x: np.ndarray, by_y: np.ndarray, keys: np.ndarray) -> None:
    """Keys that sort boxes by group and then along a Hilbert curve, given the orders of their centres in x and y.

    The curve runs over ranks rather than coordinates, so that one stray box cannot crowd the rest into a cell.
    """
    count, bits = len(table), 1
    while 4**bits < 4 * count:
        bits += 1
    scale = (1 << bits) / count
    for rank in range(count):
        keys[by_x[rank]] = int(rank * scale)
    for rank in range(count):
        row = by_y[rank]
        x, y, key = keys[row], int(rank * scale), int(table[row, GROUP])
        for bit in range(bits - 1, -1, -1):
            right, down = (x >> bit) & 1, (y >> bit) & 1
            key = 4 * key + ((3 * right) ^ down)
            # In the two upper quadrants the curve is transposed, and in one of them also reversed.
            reverse, transpose = -(right & ~down), (x ^ y) & (down - 1)
            x, y = x ^ transpose ^ reverse, y ^ transpose ^ reverse
        keys[row] = key


@_entry
def build(table: np.ndarray, nodes: np.ndarray, levels: np.ndarray, runs: np.ndarray) -> int:
    """Build the tree over a sorted table, and return the number of groups.

    ``nodes`` gets bounds: from ``levels[0]`` the boxes' own, and from ``levels[k + 1]`` those of each eight in a row of
    level ``k``. ``runs`` gets each group and its first row, and then the number of rows.
    """
    count = 0
    for row in range(len(table)):
        for side in range(4):
            nodes[row, side] = table[row, LEFT + side]
        if row == 0 or table[row, GROUP] != table[row - 1, GROUP]:
            runs[count, 0], runs[count, 1] = table[row, GROUP], row
            count += 1
    runs[count, 1] = len(table)
    for level in range(len(levels) - 2):
        for child in range(levels[level], levels[level + 1]):
            place = child - levels[level]
            node, first = levels[level + 1] + (place >> FAN_BITS), place % (1 << FAN_BITS) == 0
            known = child if first else node
            for side in range(2):
                nodes[node, side] = min(nodes[known, side], nodes[child, side])
                nodes[node, side + 2] = max(nodes[known, side + 2], nodes[child, side + 2])
    return count


@_helper
def _scan(nodes: np.ndarray, base: int, first: int, end: int, box: np.ndarray, hits: np.ndarray, count: int) -> int:
    """Add to ``hits`` those of some nodes that touch a box. It has no branch, since none could be predicted."""
    left, top, right, bottom = box[LEFT], box[TOP], box[RIGHT], box[BOTTOM]
    for place in range(first, end):
        node = nodes[np.uint64(base + place)]
        hits[np.uint64(count)] = place
        count += (node[0] < right) & (node[2] > left) & (node[1] < bottom) & (node[3] > top)
    return count


@_helper
def _touching(box: np.ndarray, nodes: np.ndarray, levels: np.ndarray, runs: np.ndarray, hits: np.ndarray) -> int:
    """List in ``hits[0]`` the rows of a box's group whose bounds overlap its own, and return their number."""
    run, span = 0, len(runs) - 1
    while span > 1:
        run += (span >> 1) * (runs[np.uint64(run + (span >> 1)), 0] <= box[GROUP])
        span -= span >> 1
    if runs[run, 0] != box[GROUP]:
        return 0
    first, last, level = runs[run, 1], runs[run + 1, 1] - 1, 0
    while (last - first) >> (FAN_BITS * level) >= _FEW_NODES:
        level += 1
    shift = FAN_BITS * level
    count = _scan(nodes, levels[level], first >> shift, (last >> shift) + 1, box, hits[level & 1], np.int64(0))
    while level:
        level, shift, parents, count = level - 1, shift - FAN_BITS, count, np.int64(0)
        for index in range(parents):
            parent = hits[~level & 1, index]
            start, end = max(parent << FAN_BITS, first >> shift), min((parent + 1) << FAN_BITS, (last >> shift) + 1)
            count = _scan(nodes, levels[level], start, end, box, hits[level & 1], count)
    return count


@_entry
def find_pairs(
    a: np.ndarray,
    start: int,
    least: float,
    b: np.ndarray,
    nodes: np.ndarray,
    levels: np.ndarray,
    runs: np.ndarray,
    hits: np.ndarray,
    scratch: np.ndarray,
    pairs: np.ndarray,
    areas: np.ndarray,
) -> tuple[int, int]:
    """Write the pairs that share over ``least`` of the first box, from row ``start`` of ``a`` on, until full.

    Returns the next row and the count.
    """
    count = 0
    for i in range(start, len(a)):
        touching, floor = _touching(a[i], nodes, levels, runs, hits), least * a[i, AREA]
        if count + touching > len(areas):
            return i, count
        for hit in range(touching):
            area = _intersection(a, i, b, hits[0, hit], floor, scratch)
            pairs[0, count], pairs[1, count], areas[count] = i, hits[0, hit], area
            count += area > floor
    return len(a), count


@_entry
def suppress(
    order: np.ndarray,
    threshold: float,
    table: np.ndarray,
    nodes: np.ndarray,
    levels: np.ndarray,
    runs: np.ndarray,
    hits: np.ndarray,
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
        for hit in range(_touching(table[i], nodes, levels, runs, hits)):
            j = hits[0, hit]
            if pending[j]:
                both = table[i, AREA] + table[j, AREA]
                area = _intersection(table, i, table, j, both * threshold / (1 + threshold) * (1 - 1e-9), scratch)
                pending[j] = area <= threshold * (both - area)
