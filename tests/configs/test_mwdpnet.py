"""MwdpNet's configs against the sizes, schedule and data settings of the specification."""

import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, MODELS, PARAM_SCHEDULERS
from mmengine import Config
from mmengine.registry import DefaultScope
from torch.utils.flop_counter import FlopCounterMode

from mmdet_rs import config_path
from mmdet_rs.formats import nwpu, vedai
from tests.configs.mmdet_tools import assert_learns, one_image, train
from tests.helpers import draw_dataset

PAPER = "mwdpnet/mwdpnet-l_paper_vedai.py"


def load(name):
    return Config.fromfile(config_path(f"mwdpnet/{name}.py"))


def size(name, side):
    """A model without storage, its parameter count and its GFLOPs."""
    config = load(name).model
    with DefaultScope.overwrite_default_scope("mmdet"), torch.device("meta"):
        model = MODELS.build(config).to("meta").eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.empty(1, 3, side, side, device="meta"))
    return model, sum(weight.numel() for weight in model.parameters()), counter.get_total_flops() / 1e9


@pytest.mark.parametrize(
    ("name", "parameters", "gflops"),
    [
        ("mwdpnet-l_network-a_vedai", 35_964_946, 150.6),
        ("mwdpnet-l_network-b_vedai", 35_998_814, 150.6),
        ("mwdpnet-l_network-c_vedai", 36_554_770, 157.8),
        ("mwdpnet-l_no-fusion_vedai", 36_588_638, 157.8),
        ("mwdpnet-l_paper_vedai", 36_950_654, 161.4),
        ("mwdpnet-l", 36_950_654, 161.4),
    ],
)
def test_sizes_are_those_worked_out_from_the_layer_tables(name, parameters, gflops):
    model, *found = size(name, 512)
    assert found == [parameters, pytest.approx(gflops, abs=0.05)]
    assert sum(weight.numel() for weight in model.backbone.parameters()) == 31_617_280


def test_nano_is_small_and_has_every_part():
    model, parameters, gflops = size("mwdpnet-n", 320)
    assert parameters <= 3_500_000 and gflops < 2.2
    assert model.neck.fusion and model.neck.dp and model.neck.cagm


def test_the_rate_is_a_millionth_for_300_iterations_and_falls_tenfold_every_10_000():
    config = load("mwdpnet-l_paper_vedai")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], config.optim_wrapper.optimizer.lr)
    schedulers = [PARAM_SCHEDULERS.build({**options, "optimizer": optimizer}) for options in config.param_scheduler]
    optimizer.step()
    rates = []
    for _ in range(config.train_cfg.max_iters):
        rates.append(optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            scheduler.step()
    np.testing.assert_allclose(rates, np.repeat([1e-6, 1e-3, 1e-4, 1e-5, 1e-6], [300, 9700, 10_000, 10_000, 10_000]))


@pytest.mark.parametrize(
    ("name", "published", "classes"),
    [
        ("dota", ("plane", "small-vehicle", "ship"), 2),
        ("vedai-vehicle", tuple(vedai.CLASSES.values()), 1),
        ("vedai", tuple(vedai.CLASSES.values()), 9),
        ("nwpu", nwpu.CLASSES, 4),
    ],
)
def test_each_data_setting_takes_its_classes_and_splits_seven_one_two(tmp_path, name, published, classes):
    config = load(f"mwdpnet-l_paper_{name}")
    kept = config.train_dataloader.dataset.class_map
    assert set(kept) < set(published)
    draw_dataset(tmp_path, 20, classes=[kind.replace(" ", "-") for kind in kept])
    with DefaultScope.overwrite_default_scope("mmdet"):
        loaders = config.train_dataloader, config.val_dataloader, config.test_dataloader
        parts = [DATASETS.build({**loader.dataset, "data_root": tmp_path}) for loader in loaders]
    assert [len(part.classes) for part in parts] == [classes] * 3 == [config.model.bbox_head.num_classes] * 3
    assert [len(part.scenes) for part in parts] == [14, 2, 4]
    assert len({scene.name for part in parts for scene in part.scenes}) == 20


def test_the_paper_config_takes_real_steps_at_full_size(tmp_path):
    options = one_image(draw_dataset(tmp_path / "data", 1, 128, classes=("car", "boat")), 1)
    options["train_dataloader"]["batch_size"] = 1
    options |= {"train_cfg": {"max_iters": 4}, "param_scheduler": []}  # Past the warm-up, at the full rate.
    runner = train(PAPER, tmp_path, options, shrink=False)
    assert_learns(runner, 4)
    assert "AP50_boat" in str(runner.message_hub.log_scalars)
    assert runner.model.neck.dp.pca[0].refits == 1
