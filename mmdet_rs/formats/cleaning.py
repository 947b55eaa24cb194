"""The rules for boxes that cannot be used as they stand. No coordinate is ever changed."""

from collections.abc import Iterator

import numpy as np

from ..geometry.boxes import is_horizontal, quad_area
from .records import Objects

MIN_AREA = 1e-6
EDGE_TOLERANCE = 1.0  # tools that count pixels from 1 reach this far

MESSAGES = {
    "crossed corners": "the corners cross; put in order around the outline",
    "zero area": "the box has no area; left out",
    "outside the image": "the box lies wholly outside the image; left out",
    "duplicate": "the same box and class as an earlier one; left out",
    "over the edge": "the box reaches past the image; kept as it is",
}
DROPPED = ("zero area", "outside the image", "duplicate")


def find_faults(objects: Objects, owners: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind of fault, with the rows that have it. Crossed corners are put in order, in place.

    Args:
        owners: The index of each object's image.
        sizes: ``(images, 2)`` widths and heights; infinite where unknown.
    """
    corners = objects.corners
    yield "crossed corners", uncross(corners)
    flat = quad_area(corners) < MIN_AREA
    yield "zero area", np.flatnonzero(flat)
    a, b, c, d = corners.transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
    size = sizes[owners]
    outside = ((low >= size) | (high <= 0)).any(1) & ~flat
    yield "outside the image", np.flatnonzero(outside)
    repeated = _repeats(objects, owners, low + high) & ~flat & ~outside
    yield "duplicate", np.flatnonzero(repeated)
    over = ((low < -EDGE_TOLERANCE) | (high > size + EDGE_TOLERANCE)).any(1)
    rows = np.flatnonzero(over & ~(flat | outside | repeated))
    # A turned box cannot be cut to its image, so it is expected to reach past it if its object does.
    centres = (low[rows] + high[rows]) / 2
    centred = ((centres >= 0) & (centres <= size[rows])).all(1)
    yield "over the edge", rows[is_horizontal(corners[rows]) | ~(centred | objects.difficult[rows])]


def uncross(corners: np.ndarray) -> np.ndarray:
    """Put crossed corners in order, in place, and return their rows. Such a ring turns twice each way."""
    left, right = np.zeros((2, len(corners)), np.int8)
    for i in range(4):
        before, after = corners[:, i] - corners[:, i - 1], corners[:, (i + 1) % 4] - corners[:, i]
        turn = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
        left += turn > 0
        right += turn < 0
    rows = np.flatnonzero((left == 2) & (right == 2))
    spokes = corners[rows] - corners[rows].mean(1, keepdims=True)
    order = np.arctan2(spokes[..., 1], spokes[..., 0]).argsort(1)
    corners[rows] = corners[rows[:, None], order]
    return rows


def _repeats(objects: Objects, owners: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Whether each object repeats an earlier one of its image, from whichever corner it starts."""
    _, group, counts = np.unique(centres @ (np.pi, np.e) + owners * 1e4, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[group] > 1)  # only boxes that share a centre need the full comparison
    points = np.sort(objects.corners[rows] @ (1, 1j), 1)
    keys = np.column_stack([owners[rows], objects.labels[rows], objects.crowd[rows], points.real, points.imag]) + 0.0
    repeated = np.zeros(len(objects), bool)
    repeated[rows] = True
    repeated[rows[np.unique(keys, axis=0, return_index=True)[1]]] = False
    return repeated
