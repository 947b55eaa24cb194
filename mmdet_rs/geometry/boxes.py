"""The three box forms, in pixels, with the origin at the top-left corner of the top-left pixel.

corners
    ``(n, 4, 2)``, in order around the outline.
horizontal
    ``(n, 4)``: ``x1, y1, x2, y2``.
oriented
    ``(n, 5)``: ``cx, cy, w, h, angle`` in mmrotate's ``le90``: ``w >= h``, and the angle of side ``w`` lies in
    ``[-pi/2, pi/2)``, in radians, from the x axis towards the y axis (clockwise on screen).
"""

import numpy as np

_UNIT = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
# Four sides and two diagonals: whatever the corners' order, these include every side of their convex hull.
_FROM, _TO = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]
_AT_ONCE = 2**14  # Fitting a turned box takes a kilobyte of scratch.


def to_corners(boxes: np.ndarray) -> np.ndarray:
    """Corners (float64) of horizontal or oriented boxes, told apart by their column count."""
    boxes = np.asarray(boxes, np.float64)
    if boxes.shape[1] == 4:
        return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    along, across = _UNIT[:, 0] * boxes[:, 2:3], _UNIT[:, 1] * boxes[:, 3:4]
    return np.stack([along * cos - across * sin, along * sin + across * cos], -1) + boxes[:, None, :2]


def fit_boxes(corners: np.ndarray, oriented: bool) -> np.ndarray:
    """The smallest horizontal or oriented box around each set of corners."""
    if not oriented:
        a, b, c, d = np.ascontiguousarray(corners.transpose(1, 2, 0))  # NumPy is slow over short last axes.
        low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
        return np.stack([*low, *high], 1)
    if len(corners) > _AT_ONCE:
        return np.concatenate([fit_boxes(corners[i : i + _AT_ONCE], True) for i in range(0, len(corners), _AT_ONCE)])
    edges = corners[:, _TO] - corners[:, _FROM]
    angles = np.arctan2(edges[..., 1], edges[..., 0])
    cos, sin = np.cos(angles)[..., None], np.sin(angles)[..., None]
    x, y = np.moveaxis(corners - corners[:, :1], -1, 0)[:, :, None]
    frames = np.stack([x * cos + y * sin, y * cos - x * sin], 2)  # box, edge, axis, corner
    low, high = frames.min(-1), frames.max(-1)
    best = np.arange(len(corners)), (high - low).prod(-1).argmin(1)
    angle, (u, v), (w, h) = angles[best], ((low + high)[best] / 2).T, (high - low)[best].T
    centre = corners[:, 0] + np.stack([u * np.cos(angle) - v * np.sin(angle), u * np.sin(angle) + v * np.cos(angle)], 1)
    angle = (angle + np.where(w < h, np.pi / 2, 0) + np.pi / 2) % np.pi - np.pi / 2
    return np.column_stack([centre, np.maximum(w, h), np.minimum(w, h), angle])


def box_sides(boxes: np.ndarray) -> np.ndarray:
    """``(n, 2)`` widths and heights of horizontal or oriented boxes."""
    return boxes[:, 2:4] - boxes[:, :2] if boxes.shape[1] == 4 else boxes[:, 2:4]


def quad_area(corners: np.ndarray) -> np.ndarray:
    """The area inside each set of corners."""
    a, b = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    return np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2


def is_horizontal(corners: np.ndarray, tolerance: float = 0.01) -> np.ndarray:
    """Whether every side of each box runs along an image axis, to within ``tolerance`` pixels."""
    points = np.ascontiguousarray(corners.transpose(2, 1, 0))
    along_y, along_x = np.abs(points - points[:, [3, 0, 1, 2]]) <= tolerance
    return (along_x | along_y).all(0)
