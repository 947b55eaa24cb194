"""Turning the shapes in label files into four corners."""

from typing import Any

import numpy as np

from ..geometry.boxes import to_corners
from .text import MAX_COORDINATE


def checked(values: Any) -> np.ndarray:
    """Numbers as an array; a ValueError if any is not finite or is absurdly large."""
    array = np.asarray(values, np.float64)
    if not np.abs(array).max(initial=0) <= MAX_COORDINATE:
        raise ValueError("a coordinate is not a usable number")
    return array


def upright_box(x1: float, y1: float, x2: float, y2: float) -> list[float]:
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def turned_box(x1: float, y1: float, x2: float, y2: float, degrees: float) -> list[float]:
    """A horizontal box, turned clockwise about its centre."""
    if not degrees:
        return upright_box(x1, y1, x2, y2)
    return to_corners(checked([[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, np.radians(degrees)]])).ravel().tolist()


def outline_box(points: Any, oriented: bool | None) -> list[float]:
    """The eight coordinates for an outline.

    Four points are kept as they are. More give the smallest rectangle around them, which is horizontal only if
    ``oriented`` is False: the horizontal box around a turned rectangle would be too loose.
    """
    outline = checked(points).reshape(-1, 2)
    if len(outline) == 5 and (outline[0] == outline[4]).all():
        outline = outline[:4]
    if len(outline) == 4:
        return outline.ravel().tolist()
    if oriented is False or len(outline) < 3:
        return upright_box(*outline.min(0), *outline.max(0))
    import cv2

    origin = outline[0]
    hull = outline[cv2.convexHull((outline - origin).astype(np.float32), returnPoints=False).ravel()] - origin
    # The smallest rectangle has a side along the hull. OpenCV finds which; float64 then places the corners.
    angle = np.radians(cv2.minAreaRect(hull.astype(np.float32))[2])
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    along = hull @ axes.T
    return (np.reshape(upright_box(*along.min(0), *along.max(0)), (4, 2)) @ axes + origin).ravel().tolist()
