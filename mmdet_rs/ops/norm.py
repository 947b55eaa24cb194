"""Batch normalisation and its activation as one step, for training on a CPU.

torch passes over the map five times for the pair, and seven more for its gradient. These kernels take three and five,
and keep no copy of the output.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .cpu import threads
from .cpu.job import NormJob
from .dispatch import choose_backend, is_captured, is_watched
from .spec import as_rows

TASK_SIZE = 1 << 15  # the fewest values worth a thread's while
MOST_TASKS = 32
_SLOPES: dict[type, float] = {type(None): 1.0, nn.Identity: 1.0, nn.ReLU: 0.0, nn.SiLU: 0.0}


def batch_norm_act(x: Tensor, norm: nn.Module, activation: nn.Module | None = None) -> Tensor:
    """``activation(norm(x))``, for any two modules.

    They are fused for a ``BatchNorm2d`` in training mode with ReLU, LeakyReLU, SiLU or nothing, on a channels-last
    CPU tensor of float32 or bfloat16.
    """
    slope = activation.negative_slope if type(activation) is nn.LeakyReLU else _SLOPES.get(type(activation))
    if slope is None or not _can_fuse(x, norm) or is_watched(norm) or is_watched(activation):
        return norm(x) if activation is None else activation(norm(x))
    return _NormAct.apply(x, norm.weight, norm.bias, norm, type(activation) is nn.SiLU, float(slope))


def _can_fuse(x: Tensor, norm: nn.Module) -> bool:
    if type(norm) is not nn.BatchNorm2d or not norm.training or is_captured(x) or choose_backend(x.device) != "cpu":
        return False
    tensors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return (
        x.dtype in (torch.float32, torch.bfloat16)
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.numel() > x.shape[1]
        and norm.track_running_stats
        and norm.momentum is not None
        and all(
            t is not None and t.is_cpu and t.dtype == torch.float32 and t.shape == x.shape[1:2] and t.is_contiguous()
            for t in tensors
        )
    )


def _job(x: Tensor, weight: Tensor, bias: Tensor, statistics: Tensor, silu: bool, slope: float) -> NormJob:
    channels, tasks = x.shape[1], min(x.numel() // TASK_SIZE + 1, MOST_TASKS)
    tensors = x, torch.empty_like(x), weight, bias, statistics, weight.new_zeros(tasks, 2, channels)
    return NormJob(x.numel() // channels, channels, tasks, silu, slope, *tensors)


class _NormAct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, silu: bool, slope: float) -> Tensor:
        job = _job(x, weight, bias, weight.new_empty(2, x.shape[1]), silu, slope)._replace(
            eps=float(norm.eps),
            momentum=float(norm.momentum),
            running_mean=norm.running_mean,
            running_var=norm.running_var,
            batches=norm.num_batches_tracked,
        )
        threads.run("norm_kernels.forward", job)
        ctx.save_for_backward(x, weight, bias, job.statistics)
        ctx.activation = silu, slope
        return job.out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, statistics = ctx.saved_tensors
        x = x.contiguous(memory_format=torch.channels_last)  # saved-tensor hooks may hand back another layout
        rows = as_rows(grad)
        job = _job(x, weight, bias, statistics, *ctx.activation)._replace(
            grad=rows, grad_step=rows.stride(0), grad_weight=torch.empty_like(weight), grad_bias=torch.empty_like(bias)
        )
        threads.run("norm_kernels.backward", job)
        return job.out, job.grad_weight, job.grad_bias, None, None, None
