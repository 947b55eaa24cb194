"""DCNv2 on the CPU against mmcv's compiled operator, in fp32.

Offsets have a standard deviation of 1.5 px. mmcv gets contiguous tensors, the one layout that it reads rightly. The
targets are for the sum over each set of shapes. The wider a layer, the more of its time is the matrix product, which
neither side can shorten: the note gives our time as a multiple of the plain convolution's.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .harness import Row, Timing, in_peer, measure, report

PASSES = {"forward": 15, "forward and backward": 35}


class Case(NamedTuple):
    channels: int
    height: int
    width: int
    stride: int = 1
    batch: int = 1
    kernel: int = 3
    dilation: int = 1
    groups: int = 1
    deform_groups: int = 1
    channels_last: bool = True

    def __str__(self) -> str:
        names = "stride", "kernel", "dilation", "groups", "deform_groups"
        unusual = [name for name in names if getattr(self, name) != self._field_defaults[name]]
        words = [f"{name.replace('_', ' ')} {getattr(self, name)}" for name in unusual]
        shape = f"{self.batch}×{self.channels}×{self.height}×{self.width}"
        return ", ".join([shape, *words, *([] if self.channels_last else ["NCHW"])])

    @property
    def settings(self) -> tuple[int, ...]:
        """Stride, padding, dilation, groups and deform groups."""
        return self.stride, self.dilation * (self.kernel // 2), self.dilation, self.groups, self.deform_groups

    def draw(self, device: str = "cpu", dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """``x``, offsets of standard deviation 1.5 px, masks, weight, bias, and a gradient for the output."""
        normal = partial(torch.randn, generator=torch.Generator().manual_seed(0))
        size = -(-self.height // self.stride), -(-self.width // self.stride)
        taps = self.deform_groups * self.kernel**2
        weight = normal(self.channels, self.channels // self.groups, self.kernel, self.kernel)
        tensors = [
            normal(self.batch, self.channels, self.height, self.width),
            normal(self.batch, 2 * taps, *size) * 1.5,
            normal(self.batch, taps, *size).sigmoid(),
            weight / weight[0].numel() ** 0.5,
            normal(self.channels),
            normal(self.batch, self.channels, *size),
        ]
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return [(t.contiguous(memory_format=layout) if t.dim() == 4 else t).to(device, dtype) for t in tensors]


SUITES = {
    "DCN-YOLO-L's shapes": [
        *(Case(channels, side, side) for channels, side in [(32, 160), (64, 160), (128, 80), (256, 40), (256, 20)]),
        Case(128, 160, 160, stride=2),
    ],
    "other shapes and layouts": [
        Case(48, 90, 70, channels_last=False),
        Case(192, 36, 44),
        Case(80, 61, 61, stride=2, batch=2, channels_last=False),
        Case(20, 45, 45, batch=3),
        Case(112, 29, 53, dilation=2, deform_groups=2, channels_last=False),
        Case(56, 27, 27, kernel=5, batch=2),
        Case(96, 30, 30, groups=2, batch=2),
        Case(384, 15, 17, channels_last=False),
    ],
}


def passes(operator: Callable[..., Tensor], case: Case, **where: Any) -> list[Callable[[], object]]:
    """The forward pass, and the forward and backward passes, of an operator with mmcv's arguments."""
    *inputs, above = case.draw(**where)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return [
        lambda: operator(*inputs, *case.settings),
        lambda: torch.autograd.grad(operator(*leaves, *case.settings), leaves, above, allow_unused=True),
    ]


def time_mmcv(fields: list[tuple[Any, ...]]) -> list[list[Timing]]:
    from mmcv.ops import modulated_deform_conv2d

    cases = [Case(*values)._replace(channels_last=False) for values in fields]
    return [[measure(work, seconds=0.5) for work in passes(modulated_deform_conv2d, case)] for case in cases]


def plain(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, *settings: int) -> Tensor:
    """The ordinary convolution, which a deformable one cannot beat."""
    return torch.conv2d(x, weight, bias, *settings[:4])


def rows() -> Iterator[Row]:
    from mmdet_rs.ops import deform_conv2d

    for suite, cases in SUITES.items():
        theirs = in_peer("compiled", time_mmcv, [tuple(case) for case in cases])
        ours, limits = (
            [[measure(work, repeats=25, warmup=2, seconds=0.3) for work in passes(operator, case)] for case in cases]
            for operator in (deform_conv2d, plain)
        )
        for i, (name, target) in enumerate(PASSES.items()):
            table = [[times[i] for times in column] for column in (ours, theirs, limits)]
            lines = [(str(case), *line, None) for case, *line in zip(cases, *table)]
            lines.append((f"**sum of {suite}**", *(reduce(add, column) for column in table), target))
            for label, our, their, limit, aim in lines:
                note = f"{our.median / limit.median:.1f}× the plain convolution's time"
                yield Row(f"DCNv2 {name}, {label}", our, "mmcv", their, aim, note)


if __name__ == "__main__":
    report(rows())
