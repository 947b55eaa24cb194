"""Running configs through mmdet's own tools, in this process, with networks and data that take a second."""

import sys
from importlib import import_module
from pathlib import Path
from unittest import mock
from uuid import uuid4

import numpy as np
from mmengine import Config, DefaultScope
from mmengine.runner import Runner

from mmdet_rs import config_path
from mmdet_rs.compat.tools import run_tool
from mmdet_rs.models.backbones.delan import SIZES

COMPILED = not getattr(import_module("mmcv._ext"), "STAND_IN", False)
UNCHANGED = [{"type": "YOLOv7Mosaic", "mosaic": False, "flip": (0, 0)}, {"type": "PackMosaic"}]
_WIDTHS = "in_channels", "out_channels", "feat_channels", "fc_out_channels"


def shipped(folder):
    """The names of a folder's configs, for ``config_path``."""
    return sorted(f"{folder}/{path.name}" for path in Path(config_path(folder)).glob("*.py"))


def narrow(part):
    """A model's config with an eighth of the channels everywhere, so parts that do not fit still do not."""
    if isinstance(part, list):
        return [narrow(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: (np.array(value) // 8).tolist() if key in _WIDTHS else narrow(value) for key, value in part.items()}
    kind = part.get("type", "").removeprefix("mmdet.")
    if kind == "DELANNet":
        stem, stages = SIZES[part["arch"]]["stem"], SIZES[part["arch"]]["stages"]
        stages = [(entry // 8, width // 8, depth, out // 8) for entry, width, depth, out in stages]
        part["arch"] = {"stem": [(width // 8, *rest) for width, *rest in stem], "stages": stages}
    if kind == "SPAN":
        part["widths"] = [16] * len(part["in_channels"])
    return part | {
        "ATSSHead": {"norm_cfg": {"type": "GN", "num_groups": 4}},
        "ResNet": {"base_channels": 8},
        "SDarknet53": {"stem_channels": 4, "widths": (8, 16, 32, 64, 128), "depths": (1, 1, 1, 1, 1)},
        "MwdpNeck": {"dp": {"components": 8}},
        "DPModule": {"components": 8},
    }.get(kind, {})


def one_image(folder, steps):
    """Options for one epoch that shows the same whole image ``steps`` times, so that the loss must fall."""
    data = {"data_root": str(folder), "split": None, "size": 128}
    return {
        "train_dataloader": {"batch_size": 2, "dataset": {**data, "min_length": 2 * steps, "pipeline": UNCHANGED}},
        **{name: {"dataset": data} for name in ("val_dataloader", "test_dataloader")},
    }


def tool(name, *arguments):
    """Run ``train`` or ``test`` with command-line arguments, and return its runner."""
    spy = mock.patch.object(Runner, "__init__", autospec=True, side_effect=Runner.__init__)
    with spy as init, mock.patch.object(sys, "argv", [name, *map(str, arguments)]), mock.patch.dict("os.environ"):
        try:
            run_tool(name)
        finally:  # A runner's scope outlives it, and mmrotate's would hide mmdet's names from later tests.
            DefaultScope.get_instance(uuid4().hex, scope_name="mmdet")
    return init.call_args.args[0]


def train(name, folder, options, shrink=True):
    """Train a shipped config, by way of a config in ``folder`` that inherits it and sets ``options``."""
    if shrink:
        options = {"model": {**narrow(Config.fromfile(config_path(name)).model.to_dict()), "_delete_": True}, **options}
    lines = [f"_base_ = [__import__('mmdet_rs').config_path({name!r})]", *(f"{k} = {v!r}" for k, v in options.items())]
    (folder / "mine.py").write_text("\n".join(lines))
    return tool("train", folder / "mine.py", "--work-dir", folder / "run")


def assert_learns(runner, steps):
    """The optimiser took ``steps`` steps, every loss was finite, and their sum fell."""
    losses = runner.message_hub.get_scalar("train/loss").data[0]
    assert len(losses) == steps and np.isfinite(losses).all()
    assert losses[-1] < losses[0]
    stepped = runner.optim_wrapper.optimizer.state
    assert [
        name for name, weight in runner.model.named_parameters() if weight.requires_grad and weight not in stepped
    ] == []


def modules(model, kind):
    return [module for module in model.modules() if isinstance(module, kind)]
