"""The settings of one deformable convolution, and the checks on its arguments.

Backends take offsets and masks as one *field* of shape ``(N, 3·G·K, H_out, W_out)``, for G deform groups
and K taps. Channels ``2j`` and ``2j + 1`` hold the y and x offsets, in pixels, of ``j = group·K + tap``, and
channel ``2·G·K + j`` holds its mask. That is the layout in which a DCNv2 layer predicts them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..common.errors import UserError

Pair = tuple[int, int]


class Spec(NamedTuple):
    """Pairs are (vertical, horizontal). With ``logits``, the field's masks have yet to pass through a sigmoid."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    deform_groups: int
    logits: bool

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    def numbers(self) -> tuple[int, ...]:
        """What decides where the samples lie, as kernels take it."""
        return *self.kernel, *self.stride, *self.padding, *self.dilation, int(self.deform_groups), self.logits

    def output_size(self, x: Tensor) -> Pair:
        height, width = (
            (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for side, kernel, stride, padding, dilation in zip(x.shape[2:], *self[:4])
        )
        return height, width

    def split(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets and the masks in a field."""
        count = self.deform_groups * self.taps
        offset, mask = field.split([2 * count, count], dim=1)
        return offset, mask.sigmoid() if self.logits else mask


def pair(value: int | Sequence[int], name: str, least: int = 1) -> Pair:
    """One or two whole numbers, as two."""
    values = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(values) != 2 or not all(hasattr(item, "__index__") and item >= least for item in values):
        raise UserError(f"deform_conv2d: {name} is {value!r}; give one or two whole numbers of at least {least}")
    return int(values[0]), int(values[1])


def check_groups(in_channels: int, out_channels: int, groups: int, deform_groups: int) -> None:
    for name, count, channels in (
        ("groups", groups, in_channels),
        ("groups", groups, out_channels),
        ("deform_groups", deform_groups, in_channels),
    ):
        if count < 1 or channels % count:
            raise UserError(f"deform_conv2d: {name}={count} does not divide {channels} channels; choose one that does")


def check(x: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec, maps: dict[str, tuple[Tensor, int]]) -> None:
    """Refuse arguments that do not fit together; the kernels index memory on the strength of this.

    ``maps`` holds the offsets and masks by name, each with its number of channels per tap.
    """
    if x.dim() != 4 or 0 in x.shape[1:]:
        raise UserError(f"deform_conv2d: x has shape {tuple(x.shape)}; give (batch, channels, height, width)")
    check_groups(x.shape[1], weight.shape[0], spec.groups, spec.deform_groups)
    size = spec.output_size(x)
    if min(size) < 1:
        raise UserError(
            f"deform_conv2d: a {x.shape[2]}×{x.shape[3]} input is smaller than the kernel's reach; add padding"
        )
    shapes = {
        "x": (x, tuple(x.shape)),
        "weight": (weight, (weight.shape[0], x.shape[1] // spec.groups, *spec.kernel)),
        "bias": (bias, (weight.shape[0],)),
    }
    for name, (tensor, per_tap) in maps.items():
        shapes[name] = tensor, (x.shape[0], per_tap * spec.deform_groups * spec.taps, *size)
    for name, (given, shape) in shapes.items():
        if given is None and name == "bias":
            continue
        if not isinstance(given, Tensor):
            raise UserError(f"deform_conv2d: {name} is {type(given).__name__}; give a tensor of shape {shape}")
        if given.shape != shape:
            raise UserError(
                f"deform_conv2d: {name} has shape {tuple(given.shape)}; x of shape {tuple(x.shape)} needs {shape} "
                f"with groups={spec.groups}, deform_groups={spec.deform_groups}, stride={spec.stride}, "
                f"padding={spec.padding} and dilation={spec.dilation}"
            )
        if given.device != x.device:
            raise UserError(f"deform_conv2d: {name} is on {given.device} and x on {x.device}; move them together")
        if not given.is_floating_point():
            raise UserError(f"deform_conv2d: {name} is {given.dtype}; convert it to a floating-point type")
    if weight.dtype != x.dtype:
        raise UserError(f"deform_conv2d: x is {x.dtype} and weight {weight.dtype}; convert one, or use autocast")


def exact_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type of sampling positions and sums. Half precision cannot tell neighbouring pixels apart on a wide map."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def dense(x: Tensor, field: Tensor) -> tuple[Tensor, Tensor]:
    """The layouts that our kernels read: ``x`` channels-last, and the field either way."""
    field = field if field.is_contiguous() else field.contiguous(memory_format=torch.channels_last)
    return x.contiguous(memory_format=torch.channels_last), field


def steps(tensor: Tensor) -> Pair:
    """The distances, in elements, between the channels of a dense map and between its positions."""
    return (tensor.shape[2] * tensor.shape[3], 1) if tensor.is_contiguous() else (1, tensor.shape[1])


def layout_of(x: Tensor) -> torch.memory_format:
    """The layout that the output takes from ``x``, which may be a slice of a larger map."""
    return torch.channels_last if x.stride(1) == 1 and x.shape[1] > 1 else torch.contiguous_format


def as_rows(tensor: Tensor) -> Tensor:
    """``(N·H·W, C)`` with adjacent channels. Some of the channels of a channels-last map are that without a copy."""
    rows = tensor.permute(0, 2, 3, 1).reshape(-1, tensor.shape[1])
    return rows if rows.stride(1) == 1 else rows.contiguous()
