"""The Triton backend's autograd function: it sizes the tiles and launches the kernels."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...common.errors import UserError
from .. import torch_backend
from ..spec import Spec, dense, steps
from . import kernels

SUMS_BYTES = 32 << 20  # of float32 gradient for a half-precision input; a larger batch is taken in parts


@dataclass(frozen=True)
class Geometry:
    """What the kernels are compiled for. Sizes of images are left out, so that new ones cost no compilation."""

    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    deform_groups: int
    logits: bool
    channels: int
    outputs: int
    group_channels: int
    group_outputs: int
    part_channels: int
    segment: int


@dataclass(frozen=True)
class Tiling:
    """The sides of a tile, and how many rows one program sums for the weight's gradient."""

    channels: int
    outputs: int
    precision: str
    rows: int = 64
    run: int = 512


def _plan(x: Tensor, field: Tensor, weight: Tensor, spec: Spec) -> tuple[tuple[int, ...], Geometry, Tiling]:
    """The arguments that every kernel ends with."""
    channels, outputs = x.shape[1], len(weight)
    group_channels, part_channels = channels // spec.groups, channels // spec.deform_groups
    segment = math.gcd(group_channels, part_channels)
    widths = channels, outputs, group_channels, outputs // spec.groups, part_channels, segment

    def side(count: int, most: int) -> int:
        return min(max(triton.next_power_of_2(count), 16), most)  # tl.dot takes nothing under 16

    precision = "tf32" if torch.backends.cuda.matmul.allow_tf32 else "ieee"
    tiling = Tiling(
        side(segment, 64 // x.element_size()), side(outputs // spec.groups, 256 // x.element_size()), precision
    )
    sizes = *x.shape[2:], field.shape[3], field.shape[2] * field.shape[3], *steps(field)
    return sizes, Geometry(*spec.numbers(), *widths), tiling  # type: ignore[arg-type,call-arg]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
        ctx.save_for_backward(x, field, weight)
        ctx.spec = spec
        sizes, geometry, tiling = _plan(x, field, weight, spec)
        out = x.new_empty(len(x), *field.shape[2:], len(weight)).permute(0, 3, 1, 2).detach()
        total = out.numel() // len(weight)
        grid = triton.cdiv(total, tiling.rows), triton.cdiv(geometry.group_outputs, tiling.outputs), spec.groups
        with torch.cuda.device_of(x):
            kernels.forward[grid](x, field, weight, bias, out, total, *sizes, geometry, tiling)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, field, weight = ctx.saved_tensors
        x, field = dense(x, field)  # saved-tensor hooks may hand back another layout
        grad, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (grad, weight))
        sizes, geometry, tiling = _plan(x, field, weight, ctx.spec)
        positions, taps = field.shape[2] * field.shape[3], ctx.spec.taps
        grad_x = grad_field = grad_weight = None
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[1]:
            grad_x, grad_field = torch.empty_like(x), torch.empty_like(field)
            exact = x.dtype == torch.float32
            step = len(x) if exact else max(SUMS_BYTES // (4 * x[0].numel()), 1)
            parts = zip(*(tensor.split(step) for tensor in (x, field, grad, grad_x, grad_field)))
            for images, offsets, above, target, grad_offsets in parts:
                sums = target.zero_() if exact else torch.zeros_like(target, dtype=torch.float32)
                total = len(images) * positions
                kernels.input_gradients[triton.cdiv(total, tiling.rows), taps, geometry.deform_groups](
                    images, offsets, weight, above, sums, grad_offsets, total, *sizes, geometry, tiling
                )
                target.copy_(sums)
        if ctx.needs_input_grad[2]:
            sums, total = torch.zeros_like(weight, dtype=torch.float32), len(x) * positions
            grid = (
                triton.cdiv(total, tiling.run) * taps,
                triton.cdiv(geometry.group_outputs, tiling.outputs),
                geometry.channels // geometry.segment * triton.cdiv(geometry.segment, tiling.channels),
            )
            kernels.weight_gradient[grid](x, field, grad, sums, total, *sizes, geometry, tiling)
            grad_weight = sums.to(weight.dtype)
        grad_bias = grad.sum((0, 2, 3)) if ctx.needs_input_grad[3] else None
        return grad_x, grad_field, grad_weight, grad_bias, None


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    if not x.is_cuda and isinstance(kernels.forward, triton.JITFunction):  # the interpreter takes any tensor
        raise UserError(f"deform_conv2d: the triton backend was given tensors on {x.device}; use backend='auto'")
    # The gradients are summed by atomic additions in float32, whose order varies.
    if x.dtype == torch.float64 or torch.are_deterministic_algorithms_enabled():
        return torch_backend.convolve(x, field, weight, bias, spec)
    weight, bias = weight.contiguous(memory_format=torch.channels_last), None if bias is None else bias.contiguous()
    return _Convolution.apply(*dense(x, field), weight, bias, spec)
