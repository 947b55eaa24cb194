"""Objects at the edge of a window."""

import numpy as np
import shapely

from mmdet_rs.geometry.boxes import to_corners
from mmdet_rs.tiling.crop import crop_objects


def test_turned_boxes_keep_their_corners_and_are_targets_if_half_shows():
    corners = to_corners(np.random.default_rng(0).uniform((-30, -30, 1, 1, -2), (130, 110, 150, 30, 2), (500, 5)))
    shapes = shapely.polygons(corners)
    shown = shapely.area(shapely.intersection(shapes, shapely.box(0, 0, 100, 80))) / shapely.area(shapes)
    rows, kept, targets = crop_objects(corners, (0, 0, 100, 80), oriented=True)
    assert np.array_equal(rows, np.flatnonzero(shown > 0)) and np.array_equal(kept, corners[rows])
    assert np.array_equal(targets, shown[rows] >= 0.5)


def test_horizontal_boxes_are_cut_to_the_window():
    boxes = np.array([[95, 0, 105, 10], [96, 0, 106, 10], [100, 0, 110, 10]])
    rows, kept, targets = crop_objects(to_corners(boxes), (0, 0, 100, 80), oriented=False)
    assert (rows.tolist(), targets.tolist()) == ([0, 1], [True, False])
    assert kept[:, [0, 2]].reshape(-1, 4).tolist() == [[95, 0, 100, 10], [96, 0, 100, 10]]
