"""Stand-in detectors that know the truth, built on shapely so that they share no code with the merger."""

import numpy as np
import shapely
from shapely import affinity

from mmdet_rs.formats.records import Objects


def rectangle(x, y, length, width, degrees=0.0):
    box = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return affinity.rotate(box, degrees) if degrees else box


def outline(polygons, oriented):
    """The box that a detector of either kind should give for each rectangle."""
    return np.array(polygons, object) if oriented else shapely.envelope(polygons)


def corners_of(boxes):
    return shapely.get_coordinates(boxes).reshape(-1, 5, 2)[:, :4]


def shortened(whole, seen):
    """The box around the visible part of a rectangle, at the rectangle's angle."""
    dx, dy = np.diff(shapely.get_coordinates(whole)[:2], axis=0)[0]
    turn = {"origin": (0, 0), "use_radians": True}
    return affinity.rotate(affinity.rotate(seen, -np.arctan2(dy, dx), **turn).envelope, np.arctan2(dy, dx), **turn)


def look(truth, windows, oriented, labels=0, scores=0.9, least=0.0):
    """Each window with the boxes of what shows in it, in its pixels. Parts under ``least`` of an object are missed."""
    truth = np.array(truth, object)
    labels, scores = np.broadcast_to(labels, len(truth)), np.broadcast_to(scores, len(truth))
    tree, parts = shapely.STRtree(truth), []
    for window in windows:
        field = shapely.box(*window.bounds)
        rows = tree.query(field)
        seen = shapely.intersection(truth[rows], field)
        shows = shapely.area(seen) > np.maximum(least * shapely.area(truth[rows]), 1e-6)
        rows, seen = rows[shows], seen[shows]
        boxes = outline(seen, oriented)
        if oriented:
            boxes = [t if field.contains(t) else shortened(t, part) for t, part in zip(truth[rows], seen)]
        parts.append((window, Objects.of(corners_of(boxes) - window[:2], labels[rows], scores[rows])))
    return parts


def iou_table(found, truth, oriented):
    """IoU of each true box (rows) with each found one (columns)."""
    a, b = outline(truth, oriented), shapely.polygons(found.corners)
    i, j = shapely.STRtree(b).query(a)
    shared = np.zeros((len(a), len(b)))
    # Without a grid, GEOS can find no overlap at all between near-identical polygons.
    shared[i, j] = shapely.area(shapely.intersection(a[i], b[j], grid_size=1e-6))
    return shared / (shapely.area(a)[:, None] + shapely.area(b) - shared)


def assert_one_box_each(found, truth, oriented, least=0.95):
    assert len(found) == len(truth), (len(found), truth)
    worst = iou_table(found, truth, oriented).max(1).min()
    assert worst >= least, (worst, truth)
