"""Convolutions for inference on a CPU, with weights packed once and the activation inside oneDNN's kernel.

PyTorch otherwise repacks the weights at every call and passes over the output again. These are the operators that
``torch.compile`` would choose, without its minute of start-up.
"""

import os
from functools import lru_cache, partial
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ...ops import winograd

_PACKED_BYTES = 2**27  # For all of a model's packed copies, which is one for each shape of batch.
_PACKS_DENSE = torch.__version__ >= "2.2"
# Each layer has a kernel for each shape. oneDNN keeps 1,024, which a folder of mixed sizes would compile over and over.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")


class FusedConv(nn.Conv2d):
    """Stands in for a ``Conv2d`` and the activation after it. It keeps the attributes that other layers may read."""

    def __init__(self, conv: nn.Conv2d, activation: tuple[str, list[float]], dtype: torch.dtype, copies: int) -> None:
        vars(self).update(vars(conv))
        self.dtype, self.geometry = dtype, (conv.padding, conv.stride, conv.dilation, conv.groups)
        bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.settings = bias, *self.geometry, *activation, ""
        # The layout that oneDNN wants depends on the work, and it converts from a wrong one slowly, at every call.
        self.packed = lru_cache(copies)(partial(_pack, conv.weight.detach().to(dtype), self.geometry))
        self.by_tiles = None
        if dtype == torch.float32 and winograd.suits_layer(conv):
            name, slopes = activation
            self.by_tiles = partial(
                winograd.convolve,
                packed=winograd.pack(conv.weight.detach()),
                bias=torch.zeros(conv.out_channels) if bias is None else bias,
                silu=name == "swish",
                slope=float(slopes[0] if slopes else name == "none"),
            )

    def forward(self, x: Tensor) -> Tensor:
        if self.by_tiles and winograd.suits_map(x, self.in_channels):
            return self.by_tiles(x)
        if x.dtype != self.dtype or not x.is_contiguous(memory_format=torch.channels_last):
            x = torch.empty_like(x, dtype=self.dtype, memory_format=torch.channels_last).copy_(x)
        weight = self.packed(x.shape, torch.get_num_threads())
        return torch.ops.mkldnn._convolution_pointwise.default(x, weight, *self.settings)


def _pack(weight: Tensor, geometry: tuple, shape: torch.Size, _threads: int) -> Tensor:
    weight = weight if _PACKS_DENSE else weight.contiguous().to_mkldnn()
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)


def can_fuse() -> bool:
    """Whether this build of torch has the operators, and they work on this processor."""
    try:
        with torch.no_grad():
            FusedConv(nn.Conv2d(1, 1, 1), ("swish", []), torch.float32, 1)(torch.zeros(1, 1, 2, 2))
    except (AttributeError, RuntimeError):
        return False
    return True


def fuse(model: Any, dtype: torch.dtype) -> None:
    """Replace the plain convolutions of a folded model, in place."""
    copies = max(_PACKED_BYTES // (dtype.itemsize * sum(weight.numel() for weight in model.parameters())), 2)
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Conv2d and child.padding_mode == "zeros" and not isinstance(child.padding, str):
                activation = _activation(module) if name == "conv" and isinstance(module, ConvModule) else None
                if activation:
                    module.with_activation = False
                setattr(module, name, FusedConv(child, activation or ("none", []), dtype, copies))


def _activation(block: ConvModule) -> tuple[str, list[float]] | None:
    if not block.with_activation or block.with_norm or block.order != ("conv", "norm", "act"):
        return None
    if type(block.activate) is nn.LeakyReLU:
        return "leaky_relu", [block.activate.negative_slope]
    name = {nn.SiLU: "swish", nn.ReLU: "relu"}.get(type(block.activate))
    return (name, []) if name else None
