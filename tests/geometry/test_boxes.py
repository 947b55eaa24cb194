import math

import numpy as np
import shapely
import torch

from mmdet_rs.geometry.boxes import fit_boxes, to_corners
from mmdet_rs.geometry.tensors import box_iou, to_le90


def random_boxes(count, seed):
    return np.random.default_rng(seed).uniform([0, 0, 1, 1, -7], [30, 30, 40, 40, 7], (count, 5))


def test_n11_a_fitted_box_is_the_smallest_rectangle_after_any_flip_or_stretch():
    corners = to_corners(random_boxes(200, 0))
    for scale in (1, 1), (-1, 1), (1, -1), (2, 1):
        boxes = fit_boxes(corners * scale, oriented=True)
        outlines, fitted = shapely.polygons(corners * scale), shapely.polygons(to_corners(boxes))
        np.testing.assert_allclose(shapely.area(fitted), shapely.area(shapely.oriented_envelope(outlines)))
        assert shapely.covers(shapely.buffer(fitted, 1e-6), outlines).all()
        assert (boxes[:, 2] >= boxes[:, 3]).all()
        assert ((-math.pi / 2 <= boxes[:, 4]) & (boxes[:, 4] < math.pi / 2)).all()


def test_differentiable_iou_equals_shapelys():
    a, b = random_boxes(500, 1), random_boxes(500, 2)
    b[:50], b[50:100, 4] = a[:50], a[50:100, 4] + math.pi / 2
    first, second = shapely.polygons(to_corners(a)), shapely.polygons(to_corners(b))
    shared = shapely.area(shapely.intersection(first, second))
    expected = shared / (shapely.area(first) + shapely.area(second) - shared)
    np.testing.assert_allclose(box_iou(to_le90(torch.tensor(a).float()), torch.tensor(b).float()), expected, atol=1e-3)


def test_many_boxes_are_fitted_in_order():
    boxes = random_boxes(40_000, 1)
    fitted = fit_boxes(to_corners(boxes), oriented=True)
    np.testing.assert_allclose(fitted[:, :2], boxes[:, :2], atol=1e-9)
    np.testing.assert_allclose(fitted[:, 2], boxes[:, 2:4].max(1))
