"""What becomes of objects at the edge of a window."""

from collections.abc import Sequence

import numpy as np

from ..geometry.boxes import quad_area

MIN_VISIBLE = 0.5


def crop_objects(
    corners: np.ndarray, bounds: Sequence[float], oriented: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The objects that show in a rectangle.

    An object is a target if at least half of it shows. One that shows less is to be ignored, never taught as
    background. Horizontal boxes are clipped to the rectangle; oriented ones keep their corners, and so their angle.

    Args:
        corners: ``(n, 4, 2)``.
        bounds: ``(x1, y1, x2, y2)``, in the frame of ``corners``.

    Returns:
        The indices of the objects that show, their corners in the same frame, and whether each is a target.
    """
    start, end = np.array(bounds[:2], np.float64), np.array(bounds[2:], np.float64)
    a, b, c, d = corners.transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
    touches = (low < end) & (high > start)
    rows = np.flatnonzero(touches[:, 0] & touches[:, 1])
    low, high, kept = low[rows], high[rows], corners[rows]
    cut = np.flatnonzero(((low < start) | (high > end)).any(1))
    visible = np.ones(len(rows))
    if not len(cut):
        return rows, kept, visible > 0
    if oriented:
        visible[cut] = _area_inside(kept[cut], start, end) / np.maximum(quad_area(kept[cut]), 1e-12)
    else:
        inner = np.concatenate([np.maximum(low[cut], start), np.minimum(high[cut], end)], 1)
        visible[cut] = (inner[:, 2:] - inner[:, :2]).prod(1) / np.maximum((high - low)[cut].prod(1), 1e-12)
        kept[cut] = inner[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    shows = visible > 1e-9
    return rows[shows], kept[shows], visible[shows] >= MIN_VISIBLE - 1e-9


def _area_inside(corners: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Split each side where it crosses a line of the rectangle; clamped, those points outline the part inside."""
    sides = corners[:, [1, 2, 3, 0]] - corners
    steps = np.where(sides == 0, 1e-30, sides)
    crossings = np.concatenate([(start - corners) / steps, (end - corners) / steps, np.zeros_like(sides[..., :1])], 2)
    along = np.sort(crossings.clip(0, 1), 2)
    points = (corners[:, :, None] + along[..., None] * sides[:, :, None]).clip(start, end).reshape(len(corners), -1, 2)
    x, y = (points - points[:, :1]).transpose(2, 0, 1)
    return np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1)) / 2
