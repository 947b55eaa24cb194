"""The detector that both model families are assembled in."""

from itertools import pairwise
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import MODELS
from torch import nn

from ..layers.conv import fold_norm
from ..layers.deform import FastDCNv2


@MODELS.register_module()
class RSDetector(SingleStageDetector):
    """mmdet's single-stage detector, laid out channels-last, which checks that its parts fit when it is built."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**{"data_preprocessor": {"type": "RSDataPreprocessor"}, **config})
        parts = [(name, getattr(self, name)) for name in ("backbone", "neck", "bbox_head") if hasattr(self, name)]
        for (giver_name, giver), (taker_name, taker) in pairwise(parts):
            given, taken = getattr(giver, "out_channels", None), getattr(taker, "in_channels", None)
            if isinstance(given, int) and isinstance(getattr(giver, "in_channels", None), list | tuple):
                given = [given] * (getattr(giver, "num_outs", None) or len(giver.in_channels))
            if isinstance(given, list | tuple) and isinstance(taken, list | tuple) and list(given) != list(taken):
                raise ValueError(f"{taker_name}.in_channels is {list(taken)}, but {giver_name} gives {list(given)}")
        for module in self.modules():
            if isinstance(module, nn.Conv2d | FastDCNv2):
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)

    def add_pred_to_datasample(self, data_samples: list, results_list: list) -> list:
        """As mmdet's, but oriented boxes stay ``RotatedBoxes``."""
        for sample, instances in zip(data_samples, results_list):
            sample.pred_instances = instances
        return data_samples


@torch.no_grad()
def fold(model: nn.Module) -> nn.Module:
    """Prepare for inference, in place: fold normalisation, parallel branches and learned vectors into convolutions."""
    for module in list(model.eval().modules()):
        if callable(fold_module := getattr(module, "fold", None)):
            fold_module()
    for module in list(model.modules()):
        if isinstance(module, ConvModule):
            fold_norm(module)
    return model.eval()
