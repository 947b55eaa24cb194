"""Our components inside mmdet's detectors, trained by mmdet's own tool."""

import json

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmdet_rs import config_path, models
from tests.configs.mmdet_tools import COMPILED, assert_learns, modules, narrow, one_image, shipped, train
from tests.helpers import draw_dataset

STEPS = 4
# What each config is there to show, and how many of each its model holds.
PARTS = {
    "atss_r50_fpn_ngwd-assigner": {},
    "atss_r50_fpn_ngwd-loss": {"NGWDLoss": 1},
    "faster-rcnn_r50_fpn_ngwd-loss": {"NGWDLoss": 2},
    "retinanet_delan_fpn": {"DELANNet": 1},
    "retinanet_r50-cagm_fpn": {"CAGM": 16},
    "retinanet_r50-dcn_fpn": {"FastDCNv2": 13},
    "retinanet_r50-simam_fpn": {"SimAM": 16},
    "retinanet_r50_fpn_kmeans": {"KMeansAnchorGenerator": 1},
    "retinanet_r50_fpn_ngwd-assigner": {},
    "retinanet_r50_fpn_ngwd-loss": {"NGWDLoss": 1},
    "retinanet_r50_fusion-fpn-dp": {"WeightedFusion": 1, "DPModule": 1},
    "retinanet_r50_mwdp": {"MwdpNeck": 1},
    "retinanet_r50_span": {"SPAN": 1},
    "retinanet_sdarknet53_fpn": {"SDarknet53": 1},
}


@pytest.fixture
def options(tmp_path):
    return one_image(draw_dataset(tmp_path / "data", 1, 128), STEPS) | {"train_cfg": {"max_epochs": 1}}


@pytest.mark.parametrize("name", shipped("plugins"))
def test_each_plugin_config_trains_and_validates(tmp_path, options, name):
    if "faster-rcnn" in name and not COMPILED:
        with pytest.raises(RuntimeError, match="roi_align_forward needs compiled mmcv"):
            train(name, tmp_path, options)
        return
    runner = train(name, tmp_path, options)
    assert_learns(runner, STEPS)
    assert "val/rs/AP50" in runner.message_hub.log_scalars
    parts = PARTS[name.removeprefix("plugins/").removesuffix(".py")]
    assert {kind: len(modules(runner.model, getattr(models, kind))) for kind in parts} == parts
    if not parts:
        assert isinstance(runner.model.bbox_head.assigner.iou_calculator, models.NGWDSimilarity)


def test_retinanets_anchors_are_fitted_to_the_data_and_saved(tmp_path, options):
    options["train_dataloader"]["dataset"] |= {"data_root": str(draw_dataset(tmp_path / "many", 8, 128))}
    train("plugins/retinanet_r50_fpn_kmeans.py", tmp_path, options)
    sizes = torch.load(tmp_path / "run" / "best.pth", weights_only=True)["state_dict"][
        "bbox_head.prior_generator.sizes"
    ]
    assert 6 <= sizes[0].min() <= sizes[0].max() <= 20  # The sides that draw_dataset draws; the defaults reach 45.


def test_ngwd_refuses_encoded_deltas(tmp_path, options):
    name = "plugins/retinanet_r50_fpn_ngwd-loss.py"
    model = narrow(Config.fromfile(config_path(name)).model.to_dict())
    model["bbox_head"]["reg_decoded_bbox"] = False
    with pytest.raises(ValueError, match="reg_decoded_bbox=True"):
        train(name, tmp_path, options | {"model": model}, shrink=False)


def resnet(kind):
    config = narrow(Config.fromfile(config_path("plugins/retinanet_r50-dcn_fpn.py")).model.backbone.to_dict())
    with DefaultScope.overwrite_default_scope("mmdet"):
        network = MODELS.build(config | {"dcn": {"type": kind, "deform_groups": 2}, "zero_init_residual": False})
    network.init_weights()
    network.eval()
    return network


def test_resnets_initialisation_leaves_offsets_at_zero():
    assert not any(layer.conv_offset.weight.any() for layer in modules(resnet("FastDCNv2"), models.FastDCNv2))


@pytest.mark.skipif(not COMPILED, reason="needs compiled mmcv")
@torch.no_grad()
def test_a_resnet_with_mmcvs_dcn_gives_the_same_maps_with_ours():
    torch.manual_seed(0)
    theirs, ours, images = resnet("DCNv2"), resnet("FastDCNv2"), torch.randn(2, 3, 64, 96)
    for name, weight in theirs.named_parameters():
        if "conv_offset" in name:
            weight.normal_(std=1.0 if name.endswith("bias") else 0.01)
    ours.load_state_dict(theirs.state_dict())
    for found, expected in zip(ours(images), theirs(images), strict=True):
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item())


def test_components_work_in_a_config_that_is_otherwise_all_mmdets(tmp_path):
    """With mmengine's runner, CocoDataset, CocoMetric and none of our hooks, the PCA is still fitted."""
    draw_dataset(tmp_path, 1, 128)
    rows = [line.split()[:8] for line in (tmp_path / "labelTxt" / "0.txt").read_text().splitlines()]
    corners = np.array(rows, float).reshape(-1, 4, 2)
    boxes = np.hstack([corners.min(1), np.ptp(corners, axis=1)]).tolist()
    labels = {
        "images": [{"id": 1, "file_name": "0.png", "width": 128, "height": 128}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"id": i, "image_id": 1, "category_id": 1, "bbox": b, "area": 99} for i, b in enumerate(boxes)],
    }
    (tmp_path / "coco.json").write_text(json.dumps(labels))
    steps = [{"type": kind} for kind in ("LoadImageFromFile", "LoadAnnotations", "Resize", "PackDetInputs")]
    steps[2]["scale"] = 128, 128
    data = {"data_root": str(tmp_path), "ann_file": "coco.json", "data_prefix": {"img": "images"}, "pipeline": steps}
    loader = {"num_workers": 0, "persistent_workers": False, "dataset": data | {"metainfo": {"classes": ("car",)}}}
    name = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
    model = narrow(Config.fromfile(config_path(name)).model.to_dict())
    model["backbone"] |= {"init_cfg": None, "dcn": {"type": "FastDCNv2"}, "stage_with_dcn": (False, False, False, True)}
    model["neck"] = [model["neck"], {"type": "DPModule", "in_channels": 32, "num_levels": 5, "components": 8}]
    model["neck"][1]["norm_cfg"] = {"type": "GN", "num_groups": 4}
    model["bbox_head"] |= {"num_classes": 1, "reg_decoded_bbox": True, "loss_bbox": {"type": "NGWDLoss"}}
    options = {
        "custom_imports": {"imports": ["mmdet_rs"]},
        "model": model,
        "train_dataloader": loader,
        "val_dataloader": loader,
        "val_evaluator": {"ann_file": str(tmp_path / "coco.json")},
        "train_cfg": {"max_epochs": STEPS, "val_interval": STEPS},
        "default_hooks": {"checkpoint": {"interval": STEPS}},
        "param_scheduler": [],
        "randomness": {"seed": 0},
    }
    runner = train(name, tmp_path, options, shrink=False)
    assert type(runner) is Runner
    assert_learns(runner, STEPS)
    assert runner.model.neck[1].pca[0].refits == 1
