"""MwdpNet's backbone, neck and head against their equations, written out here the slow and literal way."""

import io
import itertools

import pytest
import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import ATSSHead
from mmdet.registry import MODELS

from mmdet_rs.models import CAGM, DPModule, MwdpHead, MwdpNeck, SDarknet53, WeightedFusion
from mmdet_rs.models.backbones.sdarknet import GroupedBlock

WIDTHS = [8, 12, 16, 20]
TINY = {"stem_channels": 4, "widths": (4, *WIDTHS), "depths": (0, 1, 1, 1, 1)}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def maps(widths=WIDTHS, height=32, width=48, batch=2):
    return [torch.randn(batch, channels, height >> level, width >> level) for level, channels in enumerate(widths)]


def resize(x, like):
    if x.shape[2] > like.shape[2]:
        return F.avg_pool2d(x, x.shape[2] // like.shape[2])
    return F.interpolate(x, like.shape[2:], mode="bilinear")


def small_neck(**options):
    return MwdpNeck(WIDTHS, 16, **{"dp": {"components": 4}, **options})


def test_each_group_is_convolved_with_the_one_before_it():
    block = GroupedBlock(4, 4, None)
    block.enter = block.leave = torch.nn.Identity()
    block.chain = torch.nn.ModuleList([torch.nn.Identity()] * 3)
    x = torch.tensor([1.0, 10, 100, 1000]).view(1, 4, 1, 1)
    assert (block(x) - x).flatten().tolist() == [1, 11, 111, 1111]


def test_backbone_takes_any_bands_and_freezes_what_is_asked():
    backbone = SDarknet53(in_channels=5, out_indices=(1, 2), frozen_stages=1, norm_eval=True, **TINY).train()
    outputs = backbone(torch.randn(1, 5, 64, 96))
    assert [tuple(x.shape[1:]) for x in outputs] == [(12, 8, 12), (16, 4, 6)]
    assert backbone.out_channels == [12, 16]
    outputs[-1].sum().backward()
    for name, parameter in backbone.named_parameters():
        assert (parameter.grad is None) == name.startswith(("stem", "stages.0"))
    assert not any(module.training for module in backbone.modules() if isinstance(module, torch.nn.BatchNorm2d))


def test_backbone_starts_from_the_checkpoint_in_init_cfg(tmp_path):
    source = SDarknet53(**TINY)
    torch.save(source.state_dict(), tmp_path / "backbone.pth")
    backbone = SDarknet53(init_cfg={"type": "Pretrained", "checkpoint": str(tmp_path / "backbone.pth")}, **TINY)
    backbone.init_weights()
    torch.testing.assert_close(backbone.state_dict(), source.state_dict())


def test_fusion_weights_the_enlarged_concatenation():
    fusion, inputs = WeightedFusion(WIDTHS, 16, reduction=2), maps()
    stack = torch.cat([resize(branch(x), inputs[0]) for branch, x in zip(fusion.branches, inputs)], 1)
    weights = fusion.attention(stack.mean((2, 3))).sigmoid()[:, :, None, None]
    torch.testing.assert_close(fusion(inputs), (fusion.mix(weights * stack), *inputs[1:]))


def test_dp_module_joins_projected_neighbourhoods_with_top_down_features():
    module, inputs = DPModule(8, components=3), maps([8] * 4, 128, 128)
    outputs, deep = module(inputs), None
    for level, members in reversed(list(enumerate([(0, 1), (0, 1, 2), (0, 1, 2, 3), (0, 2, 3)]))):
        x, pca = inputs[level], module.pca[level]
        average = torch.stack([resize(inputs[member], x) for member in members]).mean(0)
        projected = torch.einsum("nchw,ck->nkhw", average - pca.mean[:, None, None], pca.basis)
        deep = x if deep is None else x + resize(deep, x)
        assert pca.refits == 1
        expected = module.outputs[level](torch.cat([projected, deep], 1))
        torch.testing.assert_close(outputs[level], expected, atol=1e-4, rtol=0)


def test_cagm_gates_by_position_then_by_channel():
    cagm, high, low = CAGM(16, reduction=2), torch.randn(2, 16, 5, 7), torch.randn(2, 3, 5, 7)
    cues = torch.cat([low.mean(1, keepdim=True), low.amax(1, keepdim=True)], 1)
    gated = F.conv2d(cues, cagm.spatial.weight[:, :, None, None], cagm.spatial.bias).sigmoid() * high
    weights = (cagm.channel(gated.mean((2, 3))) + cagm.channel(gated.amax((2, 3)))).sigmoid()
    torch.testing.assert_close(cagm(high, low), high + weights[:, :, None, None] * gated)


@pytest.mark.parametrize(("fusion", "dp", "cagm"), list(itertools.product([False, True], repeat=3)))
def test_every_switch_trains_all_its_parameters_in_channels_last_bfloat16(fusion, dp, cagm):
    neck = small_neck(fusion=fusion, dp=dp and {"components": 4}, cagm=cagm).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = neck([x.bfloat16().contiguous(memory_format=torch.channels_last) for x in maps()])
    assert all(x.dtype == torch.bfloat16 and x.is_contiguous(memory_format=torch.channels_last) for x in outputs)
    sum(x.float().square().mean() for x in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in neck.parameters())


@pytest.mark.parametrize("sides", [(25, 13, 7, 4), (25, 12, 6, 3)])
def test_neck_takes_odd_sides_rounded_either_way(sides):
    outputs = small_neck()([torch.randn(2, channels, side, side) for channels, side in zip(WIDTHS, sides)])
    assert [tuple(x.shape) for x in outputs] == [(2, 16, side, side) for side in sides]


def test_evaluation_does_not_depend_on_batch_companions():
    neck, inputs = small_neck(), maps(batch=3)
    neck(inputs)
    together, alone = neck.eval()(inputs), neck([x[1:2] for x in inputs])
    torch.testing.assert_close([x[1:2] for x in together], list(alone))


def test_the_head_computes_what_mmdets_atss_head_does():
    ours = MwdpHead(3, 8, feat_channels=64, stacked_convs=2)
    anchors = {"type": "AnchorGenerator", "ratios": [1], "scales": [4], "strides": [4, 8, 16, 32]}
    theirs = ATSSHead(3, 8, feat_channels=64, stacked_convs=2, anchor_generator=anchors)
    theirs.cls_convs, theirs.reg_convs, theirs.atss_cls = ours.class_tower, ours.box_tower, ours.classes
    for conv, rows in (theirs.atss_reg, slice(4)), (theirs.atss_centerness, slice(4, 5)):
        conv.load_state_dict({name: value[rows] for name, value in ours.boxes.state_dict().items()})
    for level, scale in enumerate(theirs.scales):
        ours.scales.data[level] = scale.scale.data = torch.tensor(level + 2.0)
    inputs = maps([8] * 4)
    expected = [torch.cat([boxes, centred, classes], 1) for classes, boxes, centred in zip(*theirs(inputs))]
    torch.testing.assert_close(list(ours(inputs)), expected)


def test_the_pixel_map_marks_cells_where_any_class_passes():
    finest = torch.full((1, 5 + 2, 2, 2), 9.0)  # Box and centreness channels do not count.
    finest[0, 5:] = torch.tensor([[[0.9, 0.1], [0.1, 0.4]], [[0.1, 0.6], [0.1, 0.4]]]).logit()
    head = MwdpHead(2, 8)
    assert head.pixel_map([finest]).tolist() == [[[True, True], [False, False]]]
    assert head.pixel_map([finest], 0.8).tolist() == [[[True, False], [False, False]]]


def test_export_runs_at_another_batch_and_size():
    onnxruntime = pytest.importorskip("onnxruntime")
    network, file = torch.nn.Sequential(SDarknet53(**TINY), small_neck()), io.BytesIO()
    network(torch.randn(2, 3, 128, 128))
    legacy = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    axes = {"x": {0: "n", 2: "h", 3: "w"}}
    torch.onnx.export(
        network.eval(), (torch.randn(1, 3, 64, 64),), file, input_names=["x"], dynamic_axes=axes, **legacy
    )
    x = torch.randn(3, 3, 96, 128)
    outputs = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    torch.testing.assert_close([torch.from_numpy(y) for y in outputs], list(network(x)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("config", "option"),
    [
        ({"type": "SDarknet53", "in_channels": 0}, "in_channels"),
        ({"type": "SDarknet53", "widths": (8, 16, 30, 64, 128)}, "widths"),
        ({"type": "SDarknet53", "depths": (1, 1)}, "depths"),
        ({"type": "SDarknet53", "depth": 53, **TINY}, "depth"),
        ({"type": "SDarknet53", "out_indices": (4,), **TINY}, "out_indices"),
        ({"type": "WeightedFusion", "in_channels": 64}, "in_channels"),
        ({"type": "DPModule", "in_channels": [8, 8]}, "in_channels"),
        ({"type": "DPModule", "in_channels": 32}, "components"),
        ({"type": "DPModule", "in_channels": 64, "freeze": 25}, "freeze"),
        ({"type": "CAGM", "in_channels": -1}, "in_channels"),
        ({"type": "MwdpNeck", "in_channels": WIDTHS, "out_channels": [8, 8, 8, 8]}, "out_channels"),
        ({"type": "MwdpNeck", "in_channels": WIDTHS, "cagm": "no"}, "cagm"),
        ({"type": "MwdpNeck", "in_channels": WIDTHS, "dp": {"componants": 8}}, "componants"),
        ({"type": "MwdpHead", "num_classes": 1, "in_channels": WIDTHS}, "in_channels"),
        ({"type": "MwdpHead", "num_classes": 1, "in_channels": 8, "feat_channels": 48}, "num_groups"),
        ({"type": "MwdpHead", "num_classes": 1, "in_channels": 8, "pred_kernel_size": 2}, "pred_kernel_size"),
    ],
)
def test_a_wrong_option_is_named_at_build(config, option):
    with pytest.raises((ValueError, TypeError), match=option):
        MODELS.build(config)


def test_maps_of_other_widths_are_refused_by_the_options_name():
    with pytest.raises(ValueError, match=r"MwdpNeck's in_channels .*\[8, 12, 16, 20\].*\[8, 12, 16\]"):
        small_neck()(maps()[:3])
