"""The size and cost of a model."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from mmdet.registry import MODELS
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from ..engine.weights import read_config
from ..models import FastDCNv2, fold
from .catalogue import config_file


@dataclass(frozen=True)
class ModelSize:
    """Parameters as trained and as folded for inference, and twice the folded convolutions' multiply-adds / 10⁹."""

    parameters: int
    folded_parameters: int
    gflops: float


def model_size(model: str | Path, size: int = 640) -> ModelSize:
    """Measure a named model or a config on a square image, with the classes that its config states."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        detector = MODELS.build(read_config(config_file(model)).model)
    trained = _parameters(detector)
    folded = _parameters(fold(detector))
    products = []

    def count(layer: nn.Conv2d | FastDCNv2, inputs: object, output: Tensor) -> None:
        products.append(math.prod(output.shape[1:]) * layer.weight[0].numel())

    layers = [layer for layer in detector.modules() if isinstance(layer, nn.Conv2d | FastDCNv2)]
    for layer in layers:
        layer.register_forward_hook(count)
    with torch.no_grad():  # An empty batch gives every shape for no work.
        detector(torch.zeros(0, layers[0].in_channels, size, size))
    return ModelSize(trained, folded, 2 * sum(products) / 1e9)


def _parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())
