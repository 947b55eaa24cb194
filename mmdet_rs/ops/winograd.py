"""Plain 3×3 convolutions in a quarter of the multiplications, for processors that have AVX2 and no more.

There oneDNN already multiplies as fast as the processor can, so only less arithmetic is faster. Values differ from
the direct sum's by about 1e-5 of the largest.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .cpu import threads
from .cpu.job import TileJob
from .cpu.products import RUN, in_runs
from .dispatch import autocast_dtype, choose_backend, is_captured, is_watched
from .spec import as_rows

BLOCK = 24  # tiles that a thread transforms before it multiplies them
LEAST_PIXELS = 64
MOST_PAIRS = 256 * 512  # of input and output channels: transformed weights are four times as large, and must be cached


def plain_conv(x: Tensor, conv: Any) -> Tensor:
    """``conv(x)`` for any module, by the kernels here if they suit it."""
    if is_captured(x) or is_watched(conv) or not suits_layer(conv) or conv.bias is not None:
        return conv(x)
    if not suits_map(x, conv.in_channels) or not conv.weight.is_cpu or autocast_dtype("cpu") is not None:
        return conv(x)
    return Convolution.apply(x, conv.weight)


@cache
def is_faster() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and choose_backend("cpu") == "cpu"


def suits_layer(conv: nn.Module) -> bool:
    """Whether a module is a convolution of the kind that the kernels do, and they would be faster."""
    if type(conv) is not nn.Conv2d:
        return False
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    channels = conv.in_channels, conv.out_channels
    return (
        geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
        and min(channels) >= RUN
        and math.prod(channels) <= MOST_PAIRS
        and conv.weight.dtype == torch.float32
        and is_faster()
    )


def suits_map(x: Tensor, channels: int) -> bool:
    """Whether ``x`` is a large enough float32 map of so many channels, which lie side by side in memory."""
    if x.dim() != 4 or x.dtype != torch.float32 or not x.is_cpu or not len(x):
        return False
    return x.shape[1] == channels and x.stride(1) == 1 and x.shape[2] * x.shape[3] >= LEAST_PIXELS


@cache
def _weight_terms() -> Tensor:
    """``(36, 9)``: from a kernel's taps to its terms, at the points 0, ±1, ±2 and infinity."""
    with torch.inference_mode(False):
        rows = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
        side = torch.tensor(rows, dtype=torch.float32, device="cpu")
        return torch.kron(side, side) / 24**2


def pack(weight: Tensor) -> Tensor:
    """``(runs, 36, C·RUN)`` terms of a ``(C_out, C, 3, 3)`` weight."""
    runs = in_runs(weight)
    return torch.bmm(_weight_terms().expand(len(runs), -1, -1), runs)


def _job(x: Tensor, outputs: int, second: int) -> TileJob:
    """Each tile has room for its input's terms and those of ``second`` more channels."""
    images, channels, height, width = x.shape
    tiles, rows, count = images * math.ceil(height / 4) * math.ceil(width / 4), as_rows(x), torch.get_num_threads()
    block = 6 * math.ceil(tiles / (count * math.ceil(tiles / (BLOCK * count))) / 6)  # equal work for each thread
    pitch = 36 * (channels + second) + RUN  # off a multiple of the cache's own stride, where tiles would evict tiles
    room = x.new_empty(count, block, pitch)
    return TileJob(
        height, width, channels, outputs, tiles, block, pitch, math.ceil(tiles / block), room, rows, rows.stride(0)
    )


def convolve(x: Tensor, packed: Tensor, bias: Tensor, silu: bool = False, slope: float = 1.0) -> Tensor:
    """With no gradient. The activation is SiLU, or else has ``slope`` below zero."""
    shape = len(x), len(bias), *x.shape[2:]
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    job = _job(x, len(bias), RUN)._replace(weight=packed, bias=bias.contiguous(), out=out, silu=silu, slope=slope)
    threads.run("winograd_kernels.convolve", job)
    return out


def _weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    channels, outputs, rows = x.shape[1], grad.shape[1], as_rows(grad)
    job = _job(x, outputs, outputs)
    tasks, runs = min(job.tasks, len(job.room)), math.ceil(outputs / RUN)
    terms = x.new_zeros(tasks, runs, 36, 6 * math.ceil(channels / 6) * RUN)
    job = job._replace(tasks=tasks, weight=terms, out=rows, out_step=rows.stride(0))
    threads.run("winograd_kernels.weight_gradient", job)
    taps = torch.bmm(_weight_terms().T.expand(tasks * runs, -1, -1), terms.flatten(0, 1))
    weight = taps.view(tasks, runs, 3, 3, -1, RUN)[..., :channels, :].sum(0).permute(0, 4, 1, 2, 3).flatten(0, 1)
    if outputs % RUN:
        weight = torch.cat([weight[: outputs - RUN], weight[-RUN:]])
    return weight.permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """``Convolution.apply(x, weight)`` is ``conv2d(x, weight, padding=1)``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return convolve(x, pack(weight), x.new_zeros(len(weight)))

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:  # type: ignore[override]
        (x, weight), (for_x, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        grad_x = convolve(grad, pack(weight.flip(2, 3).transpose(0, 1)), x.new_zeros(x.shape[1])) if for_x else None
        return grad_x, _weight_gradient(x, grad) if for_weight else None
