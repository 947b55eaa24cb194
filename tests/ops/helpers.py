"""Inputs, comparisons, and a reference that shares no code with the operator."""

import itertools
from functools import cache, partial

import torch
from torch.nn.modules.utils import _pair

from mmdet_rs.ops import deform_conv2d, deform_conv2d_packed

NAMES = "output", "x", "offset", "mask", "weight", "bias"
CASES = {
    "usual": dict(),
    "stride": dict(stride=2, channels=32, out=32),
    "uneven": dict(kernel=(2, 3), stride=(2, 1), padding=(0, 2), dilation=(1, 2), channels=5, out=3),
    "dilated": dict(dilation=2, padding=2, channels=19, out=17),
    "pointwise": dict(kernel=1, padding=0, channels=1, out=1),
    "wide-kernel": dict(kernel=5, padding=3, channels=3, batch=1),
    "groups": dict(groups=2, channels=12, out=6),
    "deform-groups": dict(deform_groups=4, channels=72, out=16),
    "both-groups": dict(groups=3, deform_groups=2, channels=12, out=9, stride=2),
    "depthwise": dict(groups=6, channels=6, out=6),
    "one-pixel": dict(size=(1, 1), spread=0.5),
    "no-offsets": dict(spread=0.0),
    "far-offsets": dict(spread=6.0),
    "deep": dict(channels=150, out=70, size=(4, 5), batch=1),
    "many-positions": dict(channels=4, out=21, size=(19, 23), batch=3),
}


def draw(batch=2, channels=16, out=8, size=(7, 6), kernel=3, spread=1.5, dtype=torch.float32, seed=0, **options):
    """Random ``[x, offset, mask, weight, bias]``, and the operator's other arguments in its order."""
    options = {**dict(stride=1, padding=1, dilation=1, groups=1, deform_groups=1), **options}
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    x, weight = normal(batch, channels, *size), normal(out, channels // options["groups"], *_pair(kernel))
    size = torch.conv2d(x, weight, None, *list(options.values())[:4]).shape[2:]
    taps = options["deform_groups"] * weight[0, 0].numel()
    offset, mask = normal(batch, 2 * taps, *size) * spread, normal(batch, taps, *size).sigmoid()
    return [t.to(dtype) for t in (x, offset, mask, weight / weight[0].numel() ** 0.5, normal(out))], options


def differentiate(function, tensors, options):
    """The output, then the gradient of each tensor under a fixed random gradient from above."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves, **options)
    above = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return [out.detach(), *torch.autograd.grad(out, leaves, above)]


def assert_agree(found, expected, tolerance=2e-5):
    """Each tensor is within ``tolerance`` of its counterpart, relative to the counterpart's largest value."""
    assert len(found) == len(expected)
    for name, a, b in zip(NAMES, found, expected):
        scale = max(b.abs().max().item(), 1.0)
        torch.testing.assert_close(
            a.cpu().double(), b.double(), rtol=0, atol=tolerance * scale, msg=lambda text, name=name: f"{name}: {text}"
        )


def with_backend(backend):
    return partial(deform_conv2d, backend=backend)


def packed(backend):
    """``deform_conv2d_packed`` behind the arguments of ``deform_conv2d``."""
    return partial(_packed, backend=backend)


def _packed(x, offset, mask, weight, bias=None, **options):
    field = torch.cat([offset, mask.logit()], dim=1).contiguous(memory_format=torch.channels_last)
    return deform_conv2d_packed(x, field, weight, bias, **options)


def channels_last(tensors):
    return [t.contiguous(memory_format=torch.channels_last) if t.dim() == 4 else t for t in tensors]


@cache
def defined(case, dtype=torch.float32):
    """A case's tensors and options, and its output and gradients by the definition."""
    tensors, options = draw(dtype=dtype, **CASES[case])
    return tensors, options, differentiate(by_definition, [t.double() for t in tensors], options)


def by_definition(x, offset, mask, weight, bias, stride, padding, dilation, groups, deform_groups):
    """The DCNv2 paper's sum, in float64: each sample weighs *every* pixel by a tent function of its distance."""
    x, offset, mask, weight, bias = (t.double() for t in (x, offset, mask, weight, bias))
    stride, padding, dilation = _pair(stride), _pair(padding), _pair(dilation)

    def tent(axis, tap, shift):
        steps = torch.arange(shift.shape[1 + axis]) * stride[axis] - padding[axis] + tap * dilation[axis]
        position = (shift + (steps[:, None] if axis == 0 else steps))[..., None]
        distance = position - torch.arange(x.shape[2 + axis])
        # At a kink the slope is the right-hand one, and it is zero a whole pixel before the image, as in mmcv.
        near = (distance >= -1) & (distance < 1) & (position > -1)
        return torch.where(near, torch.where(distance >= 0, 1 - distance, 1 + distance), 0.0)

    out = bias[:, None, None]
    taps = list(itertools.product(*map(range, weight.shape[2:])))
    for k, (i, j) in enumerate(taps):
        samples = []
        for group, part in enumerate(x.chunk(deform_groups, dim=1)):
            at = group * len(taps) + k
            rows, columns = tent(0, i, offset[:, 2 * at]), tent(1, j, offset[:, 2 * at + 1])
            samples.append(torch.einsum("nijy,ncyx,nijx->ncij", rows, part, columns) * mask[:, at, None])
        out = out + torch.conv2d(torch.cat(samples, dim=1), weight[:, :, i, j, None, None], groups=groups)
    return out
