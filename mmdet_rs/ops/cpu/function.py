"""The CPU backend's autograd function: it samples a cache-sized chunk of columns, then multiplies it."""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...common.errors import UserError
from ..spec import Spec, dense, exact_dtype, field_steps
from . import kernels, threads
from .products import products

THREAD_BYTES = 2 << 20  # each thread's part of a chunk of columns
LEAST_ROWS = 1024  # oneDNN repacks the weight for every product, which a shorter chunk would not repay
MOST_SUMS = 16  # private copies of one image's gradient

# glibc hands freed memory back to the system until it has seen a larger block freed (32 MB at most; see
# M_MMAP_THRESHOLD in mallopt(3)). Faulting every chunk in anew costs a third of a pass, so show it one, untouched.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def _even_step(total: int, most: int) -> int:
    """The step, no longer than ``most``, that cuts ``total`` into the fewest and most equal parts."""
    return math.ceil(total / math.ceil(total / most))


def _rows(tensor: Tensor) -> Tensor:
    """``(N, C, H, W)`` as contiguous ``(N·H·W, C)``; a view if it is channels-last."""
    return tensor.permute(0, 2, 3, 1).contiguous().view(-1, tensor.shape[1])


class _Sampler:
    """Cuts a convolution into chunks, each of several whole images or part of one, and runs a kernel on them."""

    def __init__(self, kernel: Callable[[Any], None], x: Tensor, field: Tensor, spec: Spec) -> None:
        self.kernel = kernels.compiled(kernel, *(str(tensor.dtype).removeprefix("torch.") for tensor in (x, field)))
        self.x, self.field, self.threads = x, field, torch.get_num_threads()
        self.batch, channels, height, width = x.shape
        self.positions = field.shape[2] * field.shape[3]
        settings = *spec.kernel, *spec.stride, *spec.padding, *spec.dilation, spec.deform_groups, spec.logits
        self.sizes = height, width, channels, field.shape[3], self.positions, *settings, *field_steps(field)

        most = max(self.threads * THREAD_BYTES // (spec.taps * channels * x.element_size()), LEAST_ROWS)
        self.images = _even_step(self.batch, max(most // self.positions, 1))
        if self.images > self.threads:
            self.images -= self.images % self.threads
        self.count = _even_step(self.positions, most)
        self.columns = x.new_empty(self.images * self.count, spec.taps * channels)

    def runs(self) -> Iterator[range]:
        """The images that share chunks."""
        return (range(first, min(first + self.images, self.batch)) for first in range(0, self.batch, self.images))

    def chunks(self, images: range) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk's rows of the output, and room for its columns."""
        for first in range(0, self.positions, self.count):
            start, count = images.start * self.positions + first, len(images) * min(self.count, self.positions - first)
            yield slice(start, start + count), self.columns[:count]

    def pieces(self, images: range) -> int:
        """Into how many pieces to cut each image, to keep the threads busy."""
        return math.ceil(self.threads / len(images))

    def run(self, images: range, rows: slice, pieces: int, columns: Tensor, *gradients: Tensor) -> None:
        counter = ctypes.c_int64(0)
        addresses = [tensor.data_ptr() for tensor in (self.x, self.field, columns, *gradients)]
        addresses += [0] * (3 - len(gradients))
        tasks = min(self.threads, len(images) * pieces)
        chunk = images.start, len(images), rows.start % self.positions, len(columns) // len(images), pieces, tasks
        job = kernels.Job(ctypes.addressof(counter), *addresses, *chunk, *self.sizes)  # type: ignore[arg-type,call-arg]
        threads.run(self.kernel, (ctypes.c_int64 * len(job))(*job), tasks)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
        ctx.save_for_backward(x, field, weight)
        ctx.spec = spec
        sampler, product = _Sampler(kernels.gather, x, field, spec), products(weight, spec)
        shape = len(x), len(weight), *field.shape[2:]
        out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        out_rows = _rows(out)
        for images in sampler.runs():
            for rows, columns in sampler.chunks(images):
                sampler.run(images, rows, sampler.pieces(images), columns)
                product.forward(columns, bias, out_rows[rows])
        return out

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, field, weight = ctx.saved_tensors
        x, field = dense(x, field)  # saved-tensor hooks may hand back another layout
        sampler, product = _Sampler(kernels.scatter, x, field, ctx.spec), products(weight, ctx.spec)
        exact, grad_rows = exact_dtype(x.dtype), _rows(grad)
        grad_x, grad_field = torch.empty_like(x), torch.empty_like(field)
        grad_images = _rows(grad_x).view(len(x), -1)
        grad_weight = weight.new_zeros(weight.permute(0, 2, 3, 1).shape, dtype=exact)
        for images in sampler.runs():
            pieces, target = min(sampler.pieces(images), MOST_SUMS), grad_images[images.start : images.stop]
            sums = target.zero_() if x.dtype == exact else torch.zeros_like(target, dtype=exact)
            spare_sums = sums.new_zeros(pieces - 1, *sums.shape)
            for rows, room in sampler.chunks(images):
                columns = product.columns_gradient(grad_rows[rows], room)
                sampler.run(images, rows, pieces, columns, grad_field, sums, spare_sums)
                if ctx.needs_input_grad[2]:
                    grad_weight.view(len(weight), -1).add_(product.weight_gradient(grad_rows[rows], columns))
            for spare in spare_sums:
                sums += spare
            target.copy_(sums)
        grad_bias = grad_rows.sum(0) if ctx.needs_input_grad[3] else None
        return grad_x, grad_field, grad_weight.permute(0, 3, 1, 2).to(weight.dtype), grad_bias, None


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    if x.device.type != "cpu":
        raise UserError(f"deform_conv2d: the cpu backend was given tensors on {x.device}; use backend='auto'")
    if x.dtype == torch.float16:  # few processors multiply it any faster than float32
        return convolve(x.float(), field, weight.float(), None if bias is None else bias.float(), spec).half()
    if field.dtype != x.dtype:
        field = field.to(exact_dtype(x.dtype))
    return _Convolution.apply(*dense(x, field), weight, bias, spec)
