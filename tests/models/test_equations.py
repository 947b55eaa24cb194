"""SimAM, NGWD and the focal loss against worked values."""

import math

import pytest
import torch
from mmdet.models.losses import CIoULoss, GIoULoss

from mmdet_rs.geometry.tensors import complete_iou, from_centres, generalized_iou
from mmdet_rs.models import NGWDLoss, NGWDSimilarity, SimAM
from mmdet_rs.models.losses.objectives import focal_loss


def box(cx, cy, w, h, degrees=None):
    angle = None if degrees is None else torch.tensor([[math.radians(degrees)]])
    return from_centres(torch.tensor([[cx, cy]]).float(), torch.tensor([[w, h]]).float(), angle)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4], [0.697934, 1.262460, 1.893690, 2.791737]),
        ([0, 0, 0, 8], [0, 0, 0, 5.945339]),
        ([2, 2, 2, 2], [1.244919] * 4),
    ],
)
def test_simam_gives_the_worked_values(values, expected):
    result = SimAM()(torch.tensor(values).float().view(1, 1, 2, 2))
    assert result.flatten().tolist() == pytest.approx(expected, abs=1e-5)


def test_simam_survives_one_position_and_large_half_values():
    assert SimAM()(torch.full((1, 1, 1, 1), 2.0)).item() == pytest.approx(1.244919)
    result = SimAM()(torch.tensor([0, 0, 0, 800.0]).half().view(1, 1, 2, 2))
    assert result.flatten()[3].item() == pytest.approx(594.5339, rel=2e-3)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((10, 10, 5, 5), (13, 14, 5, 5), 0.676634),
        ((0, 0, 10, 20), (0, 0, 16, 28), 0.676634),
        ((0, 0, 4, 4), (20, 0, 8, 4), 0.207984),
        ((0, 0, 4, 4, 0), (20, 0, 8, 4, 0), 0.207984),
        ((0, 0, 20, 10, 0), (0, 0, 20, 10, 90), 0.575551),
        ((0, 0, 20, 10, 0), (3, 4, 20, 10, 45), 0.580002),
        ((0, 0, 20, 10, 30), (0, 0, 10, 20, 120), 1),
    ],
)
def test_ngwd_gives_the_worked_values(a, b, expected):
    assert NGWDSimilarity()(box(*a), box(*b)).item() == pytest.approx(expected, abs=1e-5)
    assert NGWDLoss()(box(*a), box(*b)).item() == pytest.approx(1 - expected, abs=1e-5)


def test_ngwd_constant_can_follow_the_targets_size():
    pred, target = box(103, 104, 40, 10), box(100, 100, 40, 10)  # W = 5 and sqrt(w h) = 20
    assert NGWDLoss(scale="relative")(pred, target).item() == pytest.approx(1 - math.exp(-5 / 20))
    fitted = NGWDLoss(scale="fitted")
    fitted(box(0, 0, 60, 60), box(0, 0, 60, 60))
    assert fitted(pred, target).item() == pytest.approx(1 - math.exp(-5 / 40))


def test_ngwd_loss_follows_mmdets_conventions():
    pred, target = torch.cat([box(10, 10, 5, 5), box(0, 0, 4, 4)]), torch.cat([box(13, 14, 5, 5), box(20, 0, 8, 4)])
    each, loss = [1 - 0.676634, 1 - 0.207984], NGWDLoss(loss_weight=2)
    assert loss(pred, target, reduction_override="none").tolist() == pytest.approx([2 * v for v in each], abs=1e-5)
    weight = torch.tensor([[0.0] * 4, [0.5] * 4])
    assert loss(pred, target, weight, avg_factor=4).item() == pytest.approx(each[1] / 4, abs=1e-5)
    nothing = loss(pred.requires_grad_()[:0], target[:0])
    assert nothing.item() == 0 and nothing.requires_grad


def test_ngwd_loss_refuses_encoded_deltas():
    deltas = torch.tensor([[0.3, 0.1, -0.2, 0.4]])
    with pytest.raises(ValueError, match="reg_decoded_bbox"):
        NGWDLoss()(deltas, deltas)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("angle", [None, 20])
@pytest.mark.parametrize("options", [{}, {"scale": "relative", "ciou_weight": 0.5}])
def test_n4_extreme_boxes_give_finite_losses_and_gradients(dtype, angle, options):
    boxes = torch.cat([box(500, 500, w, h, angle) for w, h in [(0, 9), (0, 0), (1, 1), (1000, 1000)]]).to(dtype)
    pred = boxes.repeat_interleave(4, 0).requires_grad_()
    loss = NGWDLoss(**options)(pred, boxes.repeat(4, 1))
    loss.backward()
    assert loss.isfinite() and pred.grad.isfinite().all()


def test_ciou_and_giou_equal_mmdets():
    torch.manual_seed(0)
    a, b = (from_centres(torch.rand(200, 2) * 20, torch.rand(200, 2) * 30 + 2) for _ in range(2))
    torch.testing.assert_close(1 - generalized_iou(a, b), GIoULoss(reduction="none")(a, b), atol=1e-4, rtol=0)
    # mmdet drops the shape term below an IoU of one half.
    near = a + torch.rand(200, 4) * 0.2
    torch.testing.assert_close(1 - complete_iou(near, a), CIoULoss(reduction="none")(near, a), atol=1e-4, rtol=0)


def test_focal_loss_gives_the_worked_values():
    assert focal_loss(torch.tensor(0.5).logit(), True).item() == pytest.approx(0.043322, abs=1e-6)
    assert focal_loss(torch.tensor(0.9).logit(), False).item() == pytest.approx(1.398820, abs=1e-5)
