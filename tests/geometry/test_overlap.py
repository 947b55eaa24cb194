"""Overlap and NMS against shapely, on the Numba path and on the path that GPUs take."""

from functools import partial

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdet_rs.geometry import overlap, tensor_nms
from mmdet_rs.geometry.boxes import to_corners
from mmdet_rs.geometry.nms import nms
from mmdet_rs.geometry.overlap import box_iou, overlapping_pairs

seeds = st.integers(0, 2**32 - 1)
on_device = partial(torch.tensor, device="cuda" if torch.cuda.is_available() else "cpu")


def device_iou(a, b, mode="iou"):
    i, j, values = tensor_nms.device_iou(on_device(a), on_device(b), mode)
    overlaps = np.zeros((len(a), len(b)))
    overlaps[i.cpu().numpy(), j.cpu().numpy()] = values.cpu().numpy()
    return overlaps


def device_nms(boxes, scores, threshold, labels=None):
    labels = None if labels is None else on_device(labels)
    return tensor_nms.device_nms(on_device(boxes), on_device(scores), threshold, labels).cpu().numpy()


every_iou = pytest.mark.parametrize("iou", [box_iou, device_iou])
every_nms = pytest.mark.parametrize("suppress", [nms, device_nms])


def random_boxes(rng, count, columns, field=100):
    centres, sides = rng.uniform(0, field, (count, 2)), np.exp(rng.uniform(0, 4, (count, 2)))
    if columns == 4:
        return np.hstack([centres - sides / 2, centres + sides / 2])
    return np.hstack([centres, sides, rng.uniform(-4, 4, (count, 1))])


def shapely_iou(a, b, mode="iou"):
    a, b = (shapely.polygons(x if x.ndim == 3 else to_corners(x)) for x in (a, b))
    shared = shapely.area(shapely.intersection(a[:, None], b))
    own = shapely.area(a)[:, None]
    return shared / (own + shapely.area(b) - shared if mode == "iou" else own)


def greedy(overlaps, scores, threshold, labels):
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if all(labels[i] != labels[j] or overlaps[i, j] <= threshold for j in kept):
            kept.append(i)
    return kept


@every_iou
@given(seeds, st.sampled_from([4, 5]), st.sampled_from(["iou", "iof"]), st.integers(1, 20))
def test_overlap_equals_shapely(iou, seed, columns, mode, count):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 15, columns), random_boxes(rng, count, columns)
    np.testing.assert_allclose(iou(a, b, mode=mode), shapely_iou(a, b, mode), atol=1e-7)


@given(seeds)
def test_dented_quadrilaterals_with_shared_edges_equal_shapely(seed):
    corners = np.random.default_rng(seed).integers(0, 6, (40, 4, 2)).astype(float)
    corners = corners[shapely.is_valid(shapely.polygons(corners))]
    expected = shapely_iou(corners, corners)
    np.testing.assert_allclose(box_iou(corners, corners), expected, atol=1e-9)
    np.testing.assert_allclose(box_iou(corners, corners[::-1], aligned=True), expected[:, ::-1].diagonal(), atol=1e-9)


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [0, 2, 1, 3], [1, 0, 2, 3], [3, 1, 2, 0], [3, 2, 1, 0]])
def test_corners_in_any_order_give_the_same_box(order):
    corners = to_corners(np.array([[5, 5, 8, 3, 0.4]]))
    assert box_iou(corners[:, order], corners) == pytest.approx(1)


@every_iou
def test_e5_a_box_overlaps_itself_wholly(iou):
    box = np.array([[0, 0, 180.6422271729, 136.3633728027, 0.9559648633]])
    assert iou(box, box) == pytest.approx(1, abs=1e-9)


@every_iou
@pytest.mark.parametrize("x, thickness", [(0, 0.001), (100_000, 5), (100_000, 0.01)])
def test_e5_slivers_and_far_boxes_equal_shapely(iou, x, thickness):
    rng = np.random.default_rng(0)
    boxes = np.array([x, x, 300, thickness, 0.7]) + rng.normal(size=(20, 5)) * thickness * [1, 1, 1, 0.1, 0.002]
    np.testing.assert_allclose(iou(boxes, boxes), shapely_iou(boxes, boxes), atol=1e-6)


@every_iou
@pytest.mark.parametrize(
    "boxes",
    [
        [
            [5, 5, 4, 4, 0.3],
            [5, 5, 0, 4, 0.3],
            [5, 5, 4, 0, 1],
            [5, 5, 0, 0, 0],
            [5, 5, -4, -4, 0],
            [5, 5, 4, 4, np.nan],
        ],
        [[0, 0, 9, 9], [2, 2, 2, 8], [3, 3, 3, 3], [8, 8, 1, 1], [np.nan, 0, 9, 9], [0, 0, np.inf, 9]],
    ],
)
def test_degenerate_boxes_overlap_nothing(iou, boxes):
    expected = np.zeros((6, 6))
    expected[0, 0] = 1
    for mode in "iou", "iof":
        np.testing.assert_allclose(iou(np.array(boxes), np.array(boxes), mode=mode), expected, atol=1e-9)


def test_pairs_come_whole_across_batches_and_keep_groups_apart(monkeypatch):
    monkeypatch.setattr(overlap, "_BATCH", 1)
    rng = np.random.default_rng(0)
    a, b, groups_a, groups_b = (
        random_boxes(rng, 90, 5),
        random_boxes(rng, 70, 4),
        *np.split(rng.integers(3, size=160), [90]),
    )
    i, j, _ = overlapping_pairs(a, b, groups_a, groups_b)
    expected = np.argwhere((shapely_iou(a, b) > 0) & (groups_a[:, None] == groups_b))
    assert sorted(zip(i, j)) == [tuple(pair) for pair in expected]


@given(seeds, st.sampled_from([33, 257, 2100]), st.sampled_from([1, 3, 500]), st.sampled_from([0, 0.4]))
def test_a_deep_tree_finds_the_pairs_that_brute_force_does(seed, count, groups, least):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 40, 4, 300), random_boxes(rng, count, 4, 300)
    b[:2] = [-1e9, -1e9, 1e9, 1e9], [np.nan] * 4
    groups_a, groups_b = rng.integers(-1, groups + 1, 40), rng.integers(groups, size=count)
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(2)
    wanted = (shared > least * (a[:, 2:] - a[:, :2]).prod(1)[:, None]) & (groups_a[:, None] == groups_b)
    tree = overlap.BoxTree(overlap.tabulate(b, groups_b))
    i, j, areas = overlap.join_pairs(list(tree.overlaps(overlap.tabulate(a, groups_a), least)))
    assert sorted(zip(i, j)) == list(zip(*wanted.nonzero()))
    np.testing.assert_allclose(areas, shared[i, j])


@every_nms
@given(seeds, st.sampled_from([4, 5]), st.sampled_from([0.01, 0.1, 0.5]), st.sampled_from([20, 200]))
def test_nms_equals_greedy_search_with_shapely(suppress, seed, columns, threshold, field):
    rng = np.random.default_rng(seed)
    boxes, scores, labels = (
        random_boxes(rng, 30, columns, field),
        rng.integers(9, size=30) / 9,
        rng.integers(2, size=30),
    )
    expected = greedy(shapely_iou(boxes, boxes), scores, threshold, labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensor_nms, "_NMS_BLOCK", 12)
        patch.setattr(tensor_nms, "_BOUNDS_TESTS", 80)
        assert suppress(boxes, scores, threshold, labels).tolist() == expected


@every_nms
def test_t4_crossed_and_moored_boxes_all_survive(suppress):
    crossed = [[50, 50, 80, 4, np.pi / 4], [50, 50, 80, 4, -np.pi / 4]]
    moored = [[300 + 7.2 * k, 300 - 7.2 * k, 100, 10, np.pi / 4] for k in range(10)]
    assert suppress(np.array(crossed + moored), np.linspace(1, 0.5, 12), 0.1).tolist() == list(range(12))


@pytest.mark.parametrize("columns", [4, 5])
def test_no_boxes_give_empty_results(columns):
    none, some = torch.zeros(0, columns), torch.ones(3, columns)
    for a, b in (none, some), (some, none):
        assert tensor_nms.pairwise_iou(a, b).shape == (len(a), len(b))
        assert [len(part) for part in tensor_nms.sparse_iou(a, b) + tensor_nms.device_iou(a, b)] == [0] * 6
    for suppress in tensor_nms.nms, tensor_nms.device_nms:
        kept = suppress(none, torch.zeros(0), 0.5)
        assert kept.shape == (0,) and kept.dtype == torch.int64


def test_half_precision_tensors_with_gradients_are_taken():
    boxes = torch.tensor([[0, 0, 8, 8], [0, 0, 8, 6], [20, 0, 28, 8]], dtype=torch.bfloat16, requires_grad=True)
    assert tensor_nms.nms(boxes, torch.tensor([0.5, 0.9, 0.1], dtype=torch.bfloat16), 0.5).tolist() == [1, 2]
    assert tensor_nms.pairwise_iou(boxes, boxes)[0].tolist() == [1, 0.75, 0]
    assert sorted(torch.stack(tensor_nms.sparse_iou(boxes[:1], boxes), 1).tolist()) == [[0, 0, 1], [0, 1, 0.75]]
