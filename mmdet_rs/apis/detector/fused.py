"""Convolutions for inference on a CPU, with weights packed once and the activation inside oneDNN's kernel.

PyTorch otherwise repacks the weights at every call and passes over the output again. These are the operators that
``torch.compile`` would choose, without its minute of start-up.
"""

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn


class FusedConv(nn.Conv2d):
    """Stands in for a ``Conv2d`` and the activation after it. It keeps the attributes that other layers may read."""

    def __init__(self, conv: nn.Conv2d, activation: tuple[str, list[float]], dtype: torch.dtype) -> None:
        vars(self).update(vars(conv))
        self.dtype, self.geometry = dtype, (conv.padding, conv.stride, conv.dilation, conv.groups)
        bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.settings = bias, *self.geometry, *activation, ""
        self.packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.packed is None:  # The best layout depends a little on the input's shape; any gives the same sums.
            weight = self.weight.detach().to(self.dtype)
            weight = weight if torch.__version__ >= "2.2" else weight.contiguous().to_mkldnn()
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, x.shape)
        x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise.default(x, self.packed, *self.settings)


def can_fuse() -> bool:
    """Whether this build of torch has the operators, and they work on this processor."""
    try:
        with torch.no_grad():
            FusedConv(nn.Conv2d(1, 1, 1), ("swish", []), torch.float32)(torch.zeros(1, 1, 2, 2))
    except (AttributeError, RuntimeError):
        return False
    return True


def fuse(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace the plain convolutions of a folded model, in place."""
    for name, child in module.named_children():
        if type(child) is not nn.Conv2d or child.padding_mode != "zeros" or isinstance(child.padding, str):
            fuse(child, dtype)
            continue
        activation = _activation(module) if name == "conv" and isinstance(module, ConvModule) else None
        if activation:
            module.with_activation = False
        setattr(module, name, FusedConv(child, activation or ("none", []), dtype))


def _activation(block: ConvModule) -> tuple[str, list[float]] | None:
    if not block.with_activation or block.with_norm or block.order != ("conv", "norm", "act"):
        return None
    if type(block.activate) is nn.LeakyReLU:
        return "leaky_relu", [block.activate.negative_slope]
    name = {nn.SiLU: "swish", nn.ReLU: "relu"}.get(type(block.activate))
    return (name, []) if name else None
