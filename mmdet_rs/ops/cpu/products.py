"""The three matrix products around the columns, each by the torch operator that is fastest for it.

Columns are ``(positions, K·C)``, outputs and their gradients ``(positions, C_out)``, and the weight is
``(C_out, K·C / groups)``. All are contiguous.
"""

import torch
from torch import Tensor

from ..spec import Spec

RUN = 16  # outputs that our own products take at once


class ByMatmul:
    """For bfloat16, which torch's ``mm`` gives to oneDNN. It writes in place, and handles one group."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def forward(self, columns: Tensor, bias: Tensor | None, out: Tensor) -> None:
        if bias is None:
            torch.mm(columns, self.weight.T, out=out)
        else:
            torch.addmm(bias, columns, self.weight.T, out=out)

    def columns_gradient(self, grad: Tensor, columns: Tensor) -> Tensor:
        return torch.mm(grad, self.weight, out=columns)

    def weight_gradient(self, grad: Tensor, columns: Tensor) -> Tensor:
        return torch.mm(grad.T, columns)


class ByConvolution:
    """For the rest. In float32 ``mm`` goes to a BLAS that may be half as fast as oneDNN's convolution."""

    def __init__(self, weight: Tensor, spec: Spec) -> None:
        # With groups, a position's taps lie side by side as pixels, under a 1×K kernel of stride K.
        self.span = 1 if spec.groups == 1 else spec.taps
        self.weight = weight.view(len(weight), 1, self.span, -1).permute(0, 3, 1, 2)
        # The dilation changes no value. Without it, torch on one thread hands a 1×1 kernel to that BLAS.
        self.settings = (1, self.span), (0, 0), (2, 1), False, (0, 0), spec.groups

    def forward(self, columns: Tensor, bias: Tensor | None, out: Tensor) -> None:
        _as_map(out).copy_(torch.convolution(_as_map(columns, self.span), self.weight, bias, *self.settings))

    def columns_gradient(self, grad: Tensor, columns: Tensor) -> Tensor:
        return self._backward(grad, columns, 0).view(columns.shape)

    def weight_gradient(self, grad: Tensor, columns: Tensor) -> Tensor:
        return self._backward(grad, columns, 1).flatten(1)

    def _backward(self, grad: Tensor, columns: Tensor, wanted: int) -> Tensor:
        tensors = _as_map(grad), _as_map(columns, self.span), self.weight
        grads = torch.ops.aten.convolution_backward(*tensors, None, *self.settings, [i == wanted for i in range(3)])
        return grads[wanted].permute(0, 2, 3, 1).contiguous()


def _as_map(rows: Tensor, span: int = 1) -> Tensor:
    """A channels-last map one pixel high, with ``span`` pixels for each row."""
    return rows.view(1, 1, len(rows) * span, -1).permute(0, 3, 1, 2)


def products(weight: Tensor, spec: Spec) -> ByMatmul | ByConvolution:
    """The products with a ``(C_out, C / groups, height, width)`` weight."""
    rows = weight.permute(0, 2, 3, 1).contiguous().flatten(1)
    return ByMatmul(rows) if weight.dtype == torch.bfloat16 and spec.groups == 1 else ByConvolution(rows, spec)


def in_runs(weight: Tensor) -> Tensor:
    """A ``(C_out, C, height, width)`` weight as ``(runs, taps, C·RUN)``, for ``matrix.product``."""
    if len(weight) % RUN:
        weight = torch.cat([weight[: len(weight) // RUN * RUN], weight[-RUN:]])
    return weight.unflatten(0, (-1, RUN)).permute(0, 3, 4, 2, 1).contiguous().flatten(3).flatten(1, 2)
