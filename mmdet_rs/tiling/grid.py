"""Overlapping windows that cover a scene."""

import math

from ..common.errors import UserError
from ..geometry.windows import Window


def default_overlap(size: int, largest: float | None = None) -> int:
    """Pixels that neighbouring windows share: enough for the ``largest`` object, from an eighth to a quarter of a side.

    Larger objects are joined from their parts, which costs less than a wider overlap would.
    """
    wanted = size // 5 if largest is None else math.ceil(largest * 1.25)
    return min(max(wanted, size // 8), size // 4)


def grid(width: int, height: int, size: int, overlap: int) -> list[Window]:
    """Windows of side ``size``, row by row. The last of each row and column moves inward to end at the border."""
    if not 0 <= overlap < size:
        raise UserError(f"an overlap of {overlap} does not suit windows of {size} pixels; use 0 to {size - 1}")
    columns, rows = _starts(width, size, overlap), _starts(height, size, overlap)
    return [Window(x, y, min(size, width), min(size, height)) for y in rows for x in columns]


def _starts(length: int, size: int, overlap: int) -> list[int]:
    last = max(length - size, 0)
    return [*range(0, last, size - overlap), last]
