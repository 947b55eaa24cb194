"""The CPU backend's autograd function: it samples a cache-sized chunk of columns, then multiplies it."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...common.errors import UserError
from ..spec import Spec, dense, exact_dtype, layout_of, steps
from . import threads
from .job import Job
from .products import RUN, in_runs, products

THREAD_BYTES = 2 << 20  # each thread's part of a chunk of columns
LEAST_ROWS = 1024  # oneDNN repacks the weight for every product, which a shorter chunk would not repay
FUSED_ROWS = 72  # positions that a thread samples before it multiplies them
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


def _job(x: Tensor, field: Tensor, spec: Spec) -> Job:
    """The part of a job that every chunk shares."""
    _, channels, height, width = x.shape
    sizes = height, width, channels, field.shape[3], field.shape[2] * field.shape[3], *spec.numbers(), *steps(field)
    return Job(*sizes)._replace(x=x, field=field)


class _Sampler:
    """Cuts a convolution into chunks, each of several whole images or part of one, and runs a kernel on them."""

    def __init__(self, kernel: str, x: Tensor, field: Tensor, spec: Spec) -> None:
        self.kernel, self.job = kernel, _job(x, field, spec)
        self.batch, self.positions, self.threads = len(x), self.job.positions, torch.get_num_threads()
        channels = x.shape[1]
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

    def run(self, images: range, rows: slice, pieces: int, columns: Tensor, **gradients: Any) -> None:
        job = self.job._replace(
            image=images.start,
            images=len(images),
            first=rows.start % self.positions,
            length=len(columns) // len(images),
            pieces=pieces,
            tasks=min(self.threads, len(images) * pieces),
            columns=columns,
        )
        threads.run(self.kernel, job._replace(**gradients))


def _forward_in_chunks(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec, out: Tensor) -> None:
    sampler, product, out_rows = _Sampler("kernels.gather", x, field, spec), products(weight, spec), _rows(out)
    for images in sampler.runs():
        for rows, columns in sampler.chunks(images):
            sampler.run(images, rows, sampler.pieces(images), columns)
            product.forward(columns, bias, out_rows[rows])


def _forward_fused(
    x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec, out: Tensor, kernel: str
) -> None:
    job, count = _job(x, field, spec), torch.get_num_threads()
    tasks = count * math.ceil(len(x) * job.positions / (FUSED_ROWS * count))  # an equal number for each thread
    length = 6 * math.ceil(job.positions / math.ceil(tasks / len(x)) / 6)  # whole tiles
    pieces, columns = math.ceil(job.positions / length), x.new_empty(count, length, spec.taps * job.channels)
    channel_step, position_step = steps(out)
    job = job._replace(length=length, pieces=pieces, tasks=len(x) * pieces, outputs=len(weight))
    job = job._replace(out_channel_step=channel_step, out_position_step=position_step)
    bias = x.new_zeros(len(weight)) if bias is None else bias.contiguous()
    weight = _rows(weight) if kernel == "convolve" else in_runs(weight)
    threads.run(f"fused.{kernel}", job._replace(columns=columns, weight=weight, bias=bias, out=out))


def _fused_kernel(x: Tensor, weight: Tensor, spec: Spec) -> str | None:
    """Ours, where it is the faster. oneDNN has better products for bfloat16 and for other processors."""
    if x.dtype != torch.float32 or spec.groups != 1:
        return None
    kernels = {"AVX512": "convolve", "AVX2": "convolve_runs" if len(weight) >= RUN else None}
    return kernels.get(torch.backends.cpu.get_cpu_capability())


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
        kernel = _fused_kernel(x, weight, spec)
        layout = layout_of(x) if kernel == "convolve" else torch.channels_last
        out = torch.empty(len(x), len(weight), *field.shape[2:], dtype=x.dtype, device=x.device, memory_format=layout)
        ctx.save_for_backward(x, field, weight)
        ctx.spec = spec
        if kernel:
            _forward_fused(*dense(x, field), weight, bias, spec, out, kernel)
        else:
            _forward_in_chunks(*dense(x, field), weight, bias, spec, out)
        return out

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, field, weight = ctx.saved_tensors
        x, field = dense(x, field)
        sampler, product = _Sampler("kernels.scatter", x, field, ctx.spec), products(weight, ctx.spec)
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
                sampler.run(images, rows, pieces, columns, grad_field=grad_field, sums=sums, spare_sums=spare_sums)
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
    return _Convolution.apply(x, field, weight, bias, spec)
