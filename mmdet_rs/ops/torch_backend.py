"""Deformable convolution in plain torch operators: the reference, the export path, and any other device."""

import torch
from torch import Tensor
from torch.nn import functional

from .spec import Spec, exact_dtype


def _positions(offset: Tensor, spec: Spec, axis: int) -> Tensor:
    """Sampling positions along one axis, from its offsets ``(N, H_out, W_out, K, G)``."""
    steps = torch.arange(offset.shape[1 + axis], device=offset.device) * spec.stride[axis] - spec.padding[axis]
    taps = [divmod(tap, spec.kernel[1])[axis] * spec.dilation[axis] for tap in range(spec.taps)]
    grid = steps.reshape((-1, 1, 1, 1) if axis == 0 else (-1, 1, 1)) + steps.new_tensor(taps)[:, None]
    return offset + grid.to(offset.dtype)


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    batch, _, height, width = x.shape
    out_height, out_width = field.shape[2:]
    channels, parts = int(weight.shape[1]) * spec.groups, spec.deform_groups
    offset, mask = spec.split(field.to(exact_dtype(x.dtype)))
    offset = offset.reshape(batch, parts, spec.taps, 2, out_height, out_width).permute(3, 0, 4, 5, 2, 1)
    mask = mask.reshape(batch, parts, spec.taps, out_height, out_width).permute(0, 3, 4, 2, 1)
    ys, xs = _positions(offset[0], spec, 0), _positions(offset[1], spec, 1)

    # With a border of zeros all four neighbours of a sample exist. Samples beyond it move to its corner.
    outside = ~((ys > -1) & (ys < height) & (xs > -1) & (xs < width))  # true for NaN
    ys, xs = ys.masked_fill(outside, -1), xs.masked_fill(outside, -1)  # torch 2.1 exports where()'s -1.0 as a double
    pixels = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).reshape(-1, channels // parts)
    top, left = ys.detach().floor(), xs.detach().floor()
    images = torch.arange(batch, device=x.device).reshape(-1, 1, 1, 1, 1)
    first = (images * (height + 2) + top.long() + 1) * (width + 2) + left.long() + 1
    first = (first * parts + torch.arange(parts, device=x.device)).reshape(-1)

    lower, right = (ys - top) * mask, xs - left
    terms = (
        pixels.index_select(0, first + (down * (width + 2) + across) * parts)
        * (row_share * column_share).reshape(-1, 1).to(x.dtype)
        for down, row_share in enumerate((mask - lower, lower))
        for across, column_share in enumerate((1 - right, right))
    )
    columns = sum(terms, next(terms))

    if spec.groups == 1:
        columns = columns.reshape(batch, out_height, out_width, spec.taps * channels)
        return functional.linear(columns, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)
    columns = columns.reshape(batch, out_height, out_width * spec.taps, channels).permute(0, 3, 1, 2)
    return functional.conv2d(columns, weight.flatten(2)[:, :, None], bias, (1, spec.taps), groups=spec.groups)
