from collections import Counter

import pytest
import torch
from mmdet.registry import MODELS

from mmdet_rs import config_path
from mmdet_rs.apis.models import model_size
from mmdet_rs.engine.weights import read_config
from mmdet_rs.models import SPAN, DELANNet, FastDCNv2, fold


def build(name, **changes):
    config = read_config(config_path(f"dcn_yolo/{name}.py"))
    config.merge_from_dict(changes)
    return MODELS.build({**config.model, "_scope_": "mmdet"})


@pytest.mark.parametrize(
    ("name", "parameters", "folded", "gflops"),
    [
        ("yolov7-l_dota", 37_272_072, 36_555_316, 103.39),
        ("yolov7-l_p2_dota", 37_828_864, 37_102_064, 117.31),
        ("yolov7-l_dcn_dota", 37_832_241, 37_115_485, 106.98),
        ("yolov7-l_p2_dcn_dota", 38_389_033, 37_662_233, 120.90),
        ("dcn-yolo-l_paper_dota", 38_824_894, 38_098_094, 123.33),
    ],
)
def test_sizes_equal_the_analytic_counts(name, parameters, folded, gflops):
    size = model_size(config_path(f"dcn_yolo/{name}.py"))
    assert (size.parameters, size.folded_parameters, round(size.gflops, 2)) == (parameters, folded, gflops)


def test_the_paper_model_has_its_26_deformable_layers():
    layers = [layer for layer in build("dcn-yolo-l_paper_dota").modules() if isinstance(layer, FastDCNv2)]
    shapes = Counter((layer.in_channels, layer.stride[0]) for layer in layers)
    assert shapes == {
        (32, 1): 2,
        (64, 1): 6,
        (128, 1): 6,
        (256, 1): 6,
        (64, 2): 1,
        (128, 2): 2,
        (256, 2): 2,
        (512, 2): 1,
    }


def test_nano_stays_within_its_budget():
    assert model_size("dcn-yolo-n").parameters <= 3_500_000


@pytest.mark.parametrize("name", ["dcn-yolo-n", "dcn-yolo-s"])
def test_folding_keeps_the_outputs(name):
    torch.manual_seed(0)
    model, images = build(name), torch.randn(2, 3, 64, 96)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, FastDCNv2):
                module.conv_offset.bias.normal_()
            elif isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 0.7
                module.bias.normal_(std=0.2)
        model(images)
        before = model.eval()(images)
        after = fold(model)(images)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(after, before, atol=2e-3, rtol=0)


def test_backbone_freezes_and_selects_stages():
    backbone = DELANNet("n", in_channels=5, out_indices=(1, 2), frozen_stages=1, norm_eval=True).train()
    assert [tuple(x.shape[1:]) for x in backbone(torch.zeros(1, 5, 64, 64))] == [(64, 8, 8), (128, 4, 4)]
    assert [next(part.parameters()).requires_grad for part in (backbone.stem, *backbone.stages)] == [0, 0, 1, 1]
    assert not any(module.training for module in backbone.modules() if isinstance(module, torch.nn.BatchNorm2d))


@pytest.mark.parametrize("options", [{}, {"light": True, "thin_finest": True}])
def test_neck_takes_maps_of_odd_sizes(options):
    maps = [torch.zeros(2, 8, side, side) for side in (25, 13, 7)]
    outputs = SPAN([8, 8, 8], [8, 8, 8], 16, num_outs=4, **options)(maps)
    assert [tuple(x.shape[1:3]) for x in outputs] == [(16, 25), (16, 13), (16, 7), (16, 4)]


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("model.neck.in_channels", [32, 64, 128, 99], "neck.in_channels"),
        ("model.bbox_head.in_channels", 7, "bbox_head.in_channels"),
        ("model.backbone.arch", "xl", "arch"),
        ("model.neck.simam_typo", True, "simam_typo"),
        ("model.test_cfg.nms", {}, "nms"),
    ],
)
def test_a_wrong_option_fails_at_build_by_name(key, value, named):
    with pytest.raises((ValueError, TypeError), match=named):
        build("dcn-yolo-n", **{key: value})
