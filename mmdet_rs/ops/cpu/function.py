"""The CPU backend's autograd function: it samples a cache-sized chunk of columns, then multiplies it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ...common.errors import UserError
from ..spec import Spec, exact_dtype
from . import kernels, threads

CHUNK_BYTES = 8 << 20
LEAST_ROWS = 1024  # oneDNN repacks the weight for every product, so shorter chunks would not repay it
MOST_PIECES = 16


def _flat(tensor: Tensor) -> np.ndarray:
    """The memory of a dense tensor, as the kernels take it."""
    memory = tensor.detach().as_strided((tensor.numel(),), (1,))
    return (memory.view(torch.int16) if tensor.dtype == torch.bfloat16 else memory).numpy()


def _rows(tensor: Tensor) -> Tensor:
    """``(N, C, H, W)`` as contiguous ``(N, H·W, C)``; no copy if it is channels-last."""
    return tensor.permute(0, 2, 3, 1).contiguous().flatten(1, 2)


def _as_map(rows: Tensor, channels: int) -> Tensor:
    """Contiguous rows as a channels-last map, one pixel high."""
    return rows.view(1, 1, -1, channels).permute(0, 3, 1, 2)


class _Job:
    """One convolution, cut into chunks of columns, and each chunk into tasks for the threads."""

    def __init__(self, x: Tensor, field: Tensor, weight: Tensor, spec: Spec) -> None:
        self.batch, channels, height, width = x.shape
        self.positions, self.taps = field.shape[2] * field.shape[3], spec.taps
        steps = (self.positions, 1) if field.is_contiguous() else (1, field.shape[1])
        settings = *spec.kernel, *spec.stride, *spec.padding, *spec.dilation, spec.deform_groups, spec.logits
        sizes = kernels.Shape(height, width, channels, field.shape[3], self.positions, *settings, *steps)

        rows = max(CHUNK_BYTES // (self.taps * channels * x.element_size()), LEAST_ROWS)
        self.images = _even_step(self.batch, max(rows // self.positions, 1))
        self.rows = _even_step(self.positions, rows)
        self.pieces = min(torch.get_num_threads() // np.gcd(torch.get_num_threads(), self.images), MOST_PIECES)
        self.columns = x.new_empty(self.images * self.rows, self.taps * channels)
        self.arrays = _flat(x), _flat(field), _flat(self.columns), tuple(map(int, sizes))

        # The product is written as a convolution: torch gives those to oneDNN, which is faster than its BLAS.
        weight = weight.permute(0, 2, 3, 1).contiguous()
        self.span = 1 if spec.groups == 1 else self.taps
        self.depth = self.taps * channels // self.span
        self.weight = weight.view(len(weight), 1, self.span, -1).permute(0, 3, 1, 2)

    def image_runs(self) -> Iterator[range]:
        return (range(start, min(start + self.images, self.batch)) for start in range(0, self.batch, self.images))

    def chunks(self, images: range) -> Iterator[tuple[slice, Tensor, list[tuple[Any, ...]]]]:
        """Each chunk's rows of the output, its columns as a map, and the kernels' arguments by image and piece."""
        for first in range(0, self.positions, self.rows):
            count = min(self.rows, self.positions - first)
            edges = [count * piece // self.pieces * self.taps for piece in range(self.pieces + 1)]
            tasks = [
                (*self.arrays, image, first * self.taps + low, first * self.taps + high, i * count * self.taps + low)
                for i, image in enumerate(images)
                for low, high in zip(edges, edges[1:])
            ]
            start, total = images[0] * self.positions + first, len(images) * count
            yield slice(start, start + total), _as_map(self.columns[:total], self.depth), tasks


def _even_step(total: int, most: int) -> int:
    """The step, no longer than ``most``, that cuts ``total`` into the fewest and most equal parts."""
    return -(total // -(-(total // -most)))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
        ctx.save_for_backward(x, field, weight)
        ctx.spec = spec
        job = _Job(x, field, weight, spec)
        out = torch.empty((len(x), len(weight), *field.shape[2:]), dtype=x.dtype, memory_format=torch.channels_last)
        out_rows = _rows(out).flatten(0, 1)
        for images in job.image_runs():
            for rows, columns, tasks in job.chunks(images):
                threads.run(kernels.gather, tasks)
                product = functional.conv2d(columns, job.weight, bias, (1, job.span), groups=spec.groups)
                _as_map(out_rows[rows], len(weight)).copy_(product)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, field, weight = ctx.saved_tensors
        job = _Job(x, field, weight, ctx.spec)
        grad_rows = _rows(grad).flatten(0, 1)
        grad_x, grad_field = torch.empty_like(x), torch.empty_like(field)
        grad_weight = torch.zeros_like(job.weight, dtype=exact_dtype(x.dtype))
        sums = x.new_empty((job.images, job.pieces, x[0].numel()), dtype=exact_dtype(x.dtype))
        targets = [(target, _flat(grad_field)) for target in sums.flatten(0, 1).numpy()]
        options = None, (1, job.span), (0, 0), (1, 1), False, (0, 0), ctx.spec.groups
        backward = torch.ops.aten.convolution_backward.default
        for images in job.image_runs():
            sums.zero_()
            for rows, columns, tasks in job.chunks(images):
                part = _as_map(grad_rows[rows], len(weight))
                columns = backward(part, columns, job.weight, *options, (True, False, False))[0]
                columns = columns.contiguous(memory_format=torch.channels_last)
                flat = _flat(columns)
                threads.run(kernels.scatter, [(*t[:2], flat, *t[3:], *target) for t, target in zip(tasks, targets)])
                grad_weight += backward(part, columns, job.weight, *options, (False, True, False))[1]
            done = sums[: len(images)]
            _rows(grad_x)[images.start : images.stop].flatten(1).copy_(done[:, 0] if job.pieces == 1 else done.sum(1))
        grad_weight = grad_weight.permute(0, 2, 3, 1).reshape(len(weight), *weight.shape[2:], -1).permute(0, 3, 1, 2)
        grad_bias = grad_rows.sum(0) if ctx.needs_input_grad[3] else None
        return grad_x, grad_field, grad_weight.to(weight.dtype), grad_bias, None


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    if x.device.type != "cpu":
        raise UserError(f"deform_conv2d: the cpu backend was given tensors on {x.device}; use backend='auto'")
    if x.dtype == torch.float16:  # few processors multiply it any faster than float32
        return convolve(x.float(), field, weight.float(), None if bias is None else bias.float(), spec).half()
    if field.dtype != x.dtype:
        field = field.to(exact_dtype(x.dtype))
    if not field.is_contiguous():
        field = field.contiguous(memory_format=torch.channels_last)
    return _Convolution.apply(x.contiguous(memory_format=torch.channels_last), field, weight, bias, spec)
