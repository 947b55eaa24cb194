"""Assignment, losses and decoding, on the head's raw maps."""

import itertools
import math

import pytest
import torch
from mmdet.models.task_modules import ATSSAssigner
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_rs.geometry.tensors import box_iou, from_centres, to_le90
from mmdet_rs.models import DCNYOLOHead
from mmdet_rs.models.task_modules.assigners import assign_aligned, assign_atss, assign_simota
from mmdet_rs.models.task_modules.coder import decode_angle, encode_angle
from mmdet_rs.models.task_modules.structures import Targets

STRIDES = [4, 8, 16, 32]
LOSS = {"type": "NGWDLoss", "scale": "relative", "ciou_weight": 0.7}
OBJECTIVES = {
    "yolov7": ({"type": "YOLOv7Objective", "loss_bbox": {"type": "NGWDLoss"}}, None, 3, assign_simota),
    "atss": ({"type": "ATSSObjective"}, (0.1, 0.2), 1, assign_atss),
    "aligned": ({"type": "AlignedObjective", "loss_bbox": LOSS}, (0.25, 0.5), 1, assign_aligned),
}
each_objective = pytest.mark.parametrize("kind", OBJECTIVES)
each_box_kind = pytest.mark.parametrize("oriented", [False, True])


class RawHead(DCNYOLOHead):
    def forward(self, x):
        return x


def make(kind, oriented=False, side=64, batch=1, noise=0.0, **options):
    objective, stds, anchors, _ = OBJECTIVES[kind]
    generator = {"type": "KMeansAnchorGenerator", "strides": STRIDES, "num_anchors": anchors}
    head = RawHead(3, 1, oriented, generator, objective, stds, **options)
    torch.manual_seed(0)
    return head, [(torch.randn(batch, anchors * head.channels, side // s, side // s) * noise) for s in STRIDES]


def targets_of(boxes, labels=None, images=None):
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    return Targets(boxes, zeros if labels is None else labels, zeros if images is None else images)


def sample_of(boxes, ignored=None):
    sample = DetDataSample(metainfo={"img_shape": (64, 64)})
    sample.gt_instances = InstanceData(bboxes=boxes, labels=targets_of(boxes).labels)
    if ignored is not None:
        sample.ignored_instances = InstanceData(bboxes=ignored, labels=targets_of(ignored).labels)
    return sample


def random_boxes(count, side, low, high, oriented=False):
    angle = torch.rand(count, 1) * 3 if oriented else None
    return to_le90(from_centres(torch.rand(count, 2) * side, torch.rand(count, 2) * (high - low) + low, angle))


def test_yolov7_decoding_gives_the_worked_box():
    head, maps = make("yolov7")
    # The square anchor of stride 8 is 32 px. At column 3, row 2: σ = 0.75, 0.5, 0.75, 0.25.
    maps[1][0, 8:16, 2, 3] = torch.tensor([0.75, 0.5, 0.75, 0.25, 0.9, 0.1, 0.8, 0.1]).logit()
    ((boxes, scores, labels),) = head.detect(maps, 0.5)
    x, y, w, h = (2 * 0.75 - 0.5 + 3) * 8, (2 * 0.5 - 0.5 + 2) * 8, 1.5**2 * 32, 0.5**2 * 32
    assert boxes.tolist() == [pytest.approx([x - w / 2, y - h / 2, x + w / 2, y + h / 2], abs=1e-4)]
    assert (scores.item(), labels.item()) == (pytest.approx(0.72), 1)


def test_simota_equals_a_plain_reading_of_the_rule():
    head, maps = make("yolov7", side=128, noise=0.7)
    outputs, boxes, labels = head.outputs(maps), random_boxes(12, 128, 8, 60), torch.randint(3, (12,))
    pool, first = [], 0
    for stride, anchors in zip(STRIDES, head.prior_generator.sizes):
        cells = 128 // stride
        for (x1, y1, x2, y2), (index, (w, h)) in itertools.product(boxes.tolist(), enumerate(anchors.tolist())):
            if 1 / 4 < (x2 - x1) / w < 4 and 1 / 4 < (y2 - y1) / h < 4:
                x, y = (x1 + x2) / 2 / stride, (y1 + y2) / 2 / stride
                for dx, dy in (0, 0), (-1 if x % 1 < 0.5 else 1, 0), (0, -1 if y % 1 < 0.5 else 1):
                    if 0 <= int(x) + dx < cells and 0 <= int(y) + dy < cells:
                        pool.append(first + ((int(y) + dy) * cells + int(x) + dx) * 3 + index)
        first += cells * cells * 3
    predicted, scores = (part[0, pool] for part in head.decode(maps))
    iou = bbox_overlaps(boxes, predicted)
    both = torch.broadcast_tensors(scores.sqrt()[None], F.one_hot(labels, 3).float()[:, None])
    cost = F.binary_cross_entropy(*both, reduction="none").sum(2) - 3 * (iou + 1e-8).log()
    claims = {}
    for row in range(12):
        for column in cost[row].argsort(stable=True)[: max(int(iou[row].topk(10).values.sum()), 1)].tolist():
            claims.setdefault(column, []).append(row)
    expected = [(pool[c], rows[0] if len(rows) == 1 else int(cost[:, c].argmin())) for c, rows in claims.items()]
    matches = assign_simota(outputs, targets_of(boxes, labels))
    assert set(zip(matches.priors.tolist(), matches.rows.tolist())) == set(expected)


def test_atss_equals_mmdets():
    head, maps = make("atss", side=256)
    outputs, boxes = head.outputs(maps), random_boxes(10, 256, 16, 90)
    table = outputs.priors.table
    with DefaultScope.overwrite_default_scope("mmdet"):
        expected = ATSSAssigner(9).assign(
            InstanceData(priors=from_centres(table[:, :2], table[:, 2:4])),
            outputs.priors.counts.tolist(),
            sample_of(boxes).gt_instances,
        )
    matches = assign_atss(outputs, targets_of(boxes))
    assert len(matches.rows) > 30
    assert torch.equal(
        torch.zeros_like(expected.gt_inds).index_put((matches.priors,), matches.rows + 1), expected.gt_inds
    )


@each_objective
@each_box_kind
def test_n6_lone_tiny_objects_each_get_a_positive(kind, oriented):
    cases = torch.cartesian_prod(torch.arange(2.0, 8), torch.arange(28, 32.1, 0.5), torch.arange(28, 32.1, 0.5))
    boxes = from_centres(cases[:, 1:], cases[:, :1].repeat(1, 2), cases[:, :1] / 5 if oriented else None)
    head, maps = make(kind, oriented, batch=len(boxes), noise=0.3)
    matches = OBJECTIVES[kind][3](head.outputs(maps), targets_of(boxes, images=torch.arange(len(boxes))))
    assert matches.rows[matches.quality > 0].unique().tolist() == list(range(len(boxes)))


class Allocations(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel() * result.element_size())
        return result


@each_objective
@each_box_kind
def test_n5_five_thousand_objects_need_no_large_tensor(kind, oriented):
    head, maps = make(kind, oriented, side=1024, noise=0.3)
    with Allocations() as allocations:
        losses = head.loss(maps, [sample_of(random_boxes(5000, 1024, 6, 20, oriented))])
    assert sum(losses.values()).isfinite()
    assert 0 < allocations.largest < 50e6  # A matrix of boxes by priors would take 1,700 MB or more.


@each_objective
@each_box_kind
def test_r6_a_batch_with_no_objects_pushes_scores_down(kind, oriented):
    head, maps = make(kind, oriented, batch=2)
    maps[0].requires_grad_()
    sum(head.loss(maps, [sample_of(torch.zeros(0, 4 + oriented))] * 2).values()).backward()
    assert maps[0].grad.min() == 0 < maps[0].grad.max() < math.inf


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_objective
@each_box_kind
def test_a_gpu_gives_the_losses_and_gradients_of_a_cpu(kind, oriented):
    head, maps = make(kind, oriented, side=128, batch=5, noise=0.7)
    samples = [sample_of(random_boxes(count, 128, 4, 40, oriented)) for count in (30, 0, 7, 60, 0)]
    results = []
    for device in "cpu", "cuda":
        leaves = [item.detach().to(device).requires_grad_() for item in maps]
        losses = head.to(device).loss(leaves, [sample.to(device) for sample in samples])
        results.append((losses, torch.autograd.grad(sum(losses.values()), leaves)))
    torch.testing.assert_close(*results, check_device=False, rtol=1e-3, atol=1e-4)


@each_objective
def test_ignored_objects_are_not_taught_as_background(kind):
    head, maps = make(kind)
    maps[0].requires_grad_()
    sum(head.loss(maps, [sample_of(torch.zeros(0, 4), torch.tensor([[8.0, 16, 24, 40]]))]).values()).backward()
    untouched = torch.zeros(16, 16, dtype=torch.bool)
    untouched[4:10, 2:6] = True
    assert torch.equal(maps[0].grad[0].abs().sum(0) == 0, untouched)


def test_n8_a_squares_angle_is_learned_and_a_quarter_turn_is_free():
    def loss_at(degrees):
        angle = torch.tensor([[math.radians(degrees)]], requires_grad=True)
        square, target = torch.cat([torch.tensor([[9.0, 9, 8, 8]]), angle], 1), torch.tensor([[9.0, 9, 8, 8, 0]])
        objective = make("yolov7")[0].objective  # Its box loss is pure NGWD, which cannot see this angle.
        code = F.pad(encode_angle(square), (4, 0))
        loss = objective.angle_loss(code, target, torch.ones(1))["loss_angle"] / objective.angle_weight
        return loss.item(), torch.autograd.grad(loss, angle)[0].item()

    assert loss_at(30)[0] > 1 and loss_at(30)[1] > 1
    assert loss_at(90) == pytest.approx((0, 0), abs=1e-4)


def test_the_angle_code_round_trips_and_does_not_jump_at_the_wrap():
    boxes = random_boxes(300, 50, 4, 40, oriented=True)
    boxes[:50, 3] = boxes[:50, 2]
    assert box_iou(torch.cat([boxes[:, :4], decode_angle(encode_angle(boxes))], 1), boxes).min() > 0.999
    ends = encode_angle(torch.tensor([[0, 0, 30, 5, -math.pi / 2], [0, 0, 30, 5, math.pi / 2 - 1e-4]]))
    torch.testing.assert_close(ends[0], ends[1], atol=1e-3, rtol=0)


@each_objective
@each_box_kind
def test_descending_the_loss_recovers_the_box(kind, oriented):
    head, maps = make(kind, oriented, noise=0.1)
    wanted = torch.tensor([[30.0, 27, 26, 10, -1.5] if oriented else [17.0, 22, 43, 32]])
    optimizer = torch.optim.Adam([level.requires_grad_() for level in maps], 0.3, betas=(0.7, 0.9))
    for step in range(70):
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 70)
        optimizer.zero_grad()
        sum(head.loss(maps, [sample_of(wanted)]).values()).backward()
        optimizer.step()
    ((boxes, _, labels),) = head.detect(maps, 0.2)
    assert labels[0] == 0 and box_iou(boxes[0], wanted[0]) > 0.85


def test_e1_the_head_has_no_cap_and_reports_one_that_is_set():
    head, maps = make("aligned", side=256)
    for level in maps:
        level[:, 2:] = -20
    maps[0][:, 4] = 5
    assert len(head.detect(maps)[0][0]) == 64 * 64
    head.test_cfg["max_per_img"] = 300
    with pytest.warns(UserWarning, match="max_per_img=300"):
        assert len(head.detect(maps)[0][0]) == 300
