"""mmcv's own functions, over whichever operators this stack has. Run on every stack, they show that all agree."""

import math

import mmcv._ext
import pytest
import torch
from mmcv.ops import batched_nms, box_iou_rotated, nms, nms_rotated, roi_align

from mmdet_rs.compat import rotated_boxes

SCORES = torch.tensor([0.8, 0.9, 0.7])


def test_nms_counts_the_last_pixel_only_with_an_offset():
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [9, 9, 12, 12]])  # IoU 2/6, or 6/12 with the offset
    assert nms(boxes, SCORES, 0.4)[1].tolist() == [1, 0, 2]
    assert nms(boxes, SCORES, 0.4, offset=1)[1].tolist() == [1, 2]


def test_batched_nms_keeps_classes_apart():
    boxes = torch.tensor([[0.0, 0, 4, 4]] * 3)
    assert batched_nms(boxes, SCORES, torch.tensor([0, 0, 1]), {"iou_threshold": 0.5})[1].tolist() == [1, 2]


@pytest.mark.parametrize("labels", [None, torch.tensor([0.0, 1, 2])])
def test_rotated_nms_keeps_crossed_boxes(labels):
    boxes = torch.tensor([[0, 0, 20, 2, 0.5], [0.1, 0, 20, 2, 0.5], [0, 0, 20, 2, -0.5]])
    assert nms_rotated(boxes, SCORES, 0.5, labels)[1].tolist() == [1, 2]


def test_rotated_overlap_has_the_worked_values():
    a = torch.tensor([[0, 0, 2, 2, math.pi / 4], [0, 0, 1, 1, 0.3]])
    b = torch.tensor([[0.0, 0, 2, 2, 0], [50, 0, 2, 2, 0]])
    octagon = 8 * (math.sqrt(2) - 1)
    torch.testing.assert_close(box_iou_rotated(a, b), torch.tensor([[octagon / (8 - octagon), 0], [0.25, 0]]))
    torch.testing.assert_close(box_iou_rotated(a, b[[0, 0]], "iof", aligned=True), torch.tensor([octagon / 4, 1]))


@pytest.mark.skipif(not hasattr(mmcv._ext, "STAND_IN"), reason="mmcv is compiled here")
def test_any_other_operator_says_that_it_needs_compiled_mmcv():
    with pytest.raises(RuntimeError, match="roi_align_forward needs compiled mmcv"):
        roi_align(torch.zeros(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]]), 2)


def test_mmrotates_boxes_are_found():
    assert rotated_boxes()(torch.tensor([[0, 0, 4, 2, 0.3]])).areas.tolist() == [8]
