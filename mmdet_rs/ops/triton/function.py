"""The Triton backend's autograd function, which launches the kernels."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...common.errors import UserError
from .. import torch_backend
from ..spec import Spec, dense, steps
from . import kernels
from .tiling import Geometry, Tiling, plan

SUMS_BYTES = 32 << 20  # of float32 gradient for a half-precision input; a larger batch is taken in parts
MOST_ROWS = 1 << 31  # the kernels divide rows in 32 bits
PROGRAMS = 1024  # about how many share the weight's gradient: enough to fill a GPU, and each adds its sums atomically


def _launch(kernel: Any, grid: tuple[int, ...], tiling: Tiling, geometry: Geometry, *arguments: Any) -> None:
    """``arguments`` start with ``x`` and the field."""
    x, field = arguments[:2]
    (batch, _, height, width), (_, _, out_height, out_width) = x.shape, field.shape
    sizes = batch * out_height * out_width, height, width, out_width, out_height * out_width, *steps(field)
    kernel[grid](*arguments, *sizes, geometry, tiling)


def _blocks(count: int, side: int) -> int:
    return -(-count // side)  # triton.cdiv takes several microseconds


def _plan(x: Tensor, weight: Tensor, spec: Spec) -> tuple[Geometry, Tiling]:
    return plan(spec, x.shape[1], weight.shape[0], x.element_size(), torch.backends.cuda.matmul.allow_tf32)


def _forward(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    geometry, tiling = _plan(x, weight, spec)
    batch, _, height, width = field.shape
    shape = batch, geometry.outputs, height, width
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    grid = _blocks(batch * height * width, tiling.rows), _blocks(geometry.group_outputs, tiling.outputs), spec.groups
    with torch.cuda.device_of(x):
        _launch(kernels.forward, grid, tiling, geometry, x, field, weight, bias, out)
    return out


def _input_gradients(x: Tensor, field: Tensor, weight: Tensor, grad: Tensor, spec: Spec) -> tuple[Tensor, Tensor]:
    geometry, tiling = _plan(x, weight, spec)
    grad_x, grad_field = torch.empty_like(x), torch.empty_like(field)
    tensors, exact = (x, field, grad, grad_x, grad_field), x.dtype == torch.float32
    step = max(SUMS_BYTES * x.shape[0] // (4 * x.numel()), 1)
    parts = [tensors] if exact or step >= x.shape[0] else zip(*(tensor.split(step) for tensor in tensors))
    for images, offsets, above, target, grad_offsets in parts:
        sums = target.zero_() if exact else torch.zeros_like(target, dtype=torch.float32)
        grid = _blocks(above.numel() // geometry.outputs, tiling.rows), spec.taps, geometry.deform_groups
        _launch(kernels.input_gradients, grid, tiling, geometry, images, offsets, weight, above, sums, grad_offsets)
        target.copy_(sums)
        del sums  # or two would be held at once
    return grad_x, grad_field


def _weight_gradient(x: Tensor, field: Tensor, weight: Tensor, grad: Tensor, spec: Spec) -> Tensor:
    geometry, tiling = _plan(x, weight, spec)
    sums, rows = torch.zeros_like(weight, dtype=torch.float32), grad.numel() // geometry.outputs
    across = _blocks(geometry.group_outputs, tiling.outputs)
    down = geometry.channels // geometry.segment * _blocks(geometry.segment, tiling.channels)
    run = _blocks(rows * spec.taps * across * down, PROGRAMS * tiling.rows) * tiling.rows
    grid = _blocks(rows, run) * spec.taps, across, down
    _launch(kernels.weight_gradient, grid, tiling, geometry, x, field, grad, sums, run)
    return sums.to(weight.dtype)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
        ctx.save_for_backward(x, field, weight)
        ctx.spec = spec
        return _forward(x, field, weight, bias, spec)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, field, weight = ctx.saved_tensors
        x, field = dense(x, field)  # saved-tensor hooks may hand back another layout
        grad, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (grad, weight))
        needs, arguments = ctx.needs_input_grad, (x, field, weight, grad, ctx.spec)
        grad_x, grad_field = _input_gradients(*arguments) if needs[0] or needs[1] else (None, None)
        grad_weight = _weight_gradient(*arguments) if needs[2] else None
        return grad_x, grad_field, grad_weight, grad.sum((0, 2, 3)) if needs[3] else None, None


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    if not x.is_cuda and isinstance(kernels.forward, triton.JITFunction):  # the interpreter takes any tensor
        raise UserError(f"deform_conv2d: the triton backend was given tensors on {x.device}; use backend='auto'")
    # The gradients are summed by atomic additions in float32, whose order varies.
    unsuited = x.dtype == torch.float64 or torch.are_deterministic_algorithms_enabled()
    if unsuited or field.numel() // field.shape[1] >= MOST_ROWS:
        return torch_backend.convolve(x, field, weight, bias, spec)
    weight, bias = weight.contiguous(memory_format=torch.channels_last), None if bias is None else bias.contiguous()
    tensors = *dense(x, field), weight, bias
    recorded = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
    return (_Convolution.apply if recorded else _forward)(*tensors, spec)
