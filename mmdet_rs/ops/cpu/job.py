"""What Python hands to a kernel: 64-bit words. A kernel sees a tensor as a pointer to its first element.

``counters`` are two numbers that start at zero, by which the threads share out the job's ``tasks``.
"""

from typing import Any, NamedTuple


class Job(NamedTuple):
    """All that the threads need for one chunk of a deformable convolution's columns.

    A chunk is ``length`` positions from ``first`` on, in each of ``images`` images from ``image`` on. Each image's
    positions are cut into ``pieces``, and the pieces are dealt out as ``tasks``, which threads claim one by one.
    """

    height: int
    width: int
    channels: int
    out_width: int
    positions: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    deform_groups: int
    logits: int
    field_channel_step: int
    field_position_step: int
    image: int = 0
    images: int = 0
    first: int = 0
    length: int = 0
    pieces: int = 0
    tasks: int = 0
    outputs: int = 0
    out_channel_step: int = 0
    out_position_step: int = 0
    counters: Any = None  # of the tasks claimed, and of the threads that have joined
    x: Any = None
    field: Any = None
    columns: Any = None
    weight: Any = None
    bias: Any = None
    out: Any = None
    grad_field: Any = None
    sums: Any = None  # (images, H, W, C): the gradient of x from each image's first piece
    spare_sums: Any = None  # (pieces - 1, images, H, W, C): that from the others, so that threads never collide


class NormJob(NamedTuple):
    """One pass of batch normalisation and activation over ``(rows, channels)``, cut into ``tasks`` runs of rows."""

    rows: int
    channels: int
    tasks: int
    silu: bool
    slope: float  # of the activation below zero, unless it is SiLU
    x: Any
    out: Any  # the output, or the gradient of x
    weight: Any
    bias: Any
    statistics: Any  # (2, channels): the mean, and one over the deviation
    sums: Any  # (tasks, 2, channels)
    counters: Any = None  # of the tasks claimed, and of those summed
    eps: float = 0.0
    momentum: float = 0.0
    running_mean: Any = None
    running_var: Any = None
    batches: Any = None
    grad: Any = None
    grad_step: int = 0  # between its rows
    grad_weight: Any = None
    grad_bias: Any = None


class TileJob(NamedTuple):
    """A 3×3 convolution of channels-last maps, as ``tiles`` of 4×4 outputs, taken a ``block`` at a time."""

    height: int
    width: int
    channels: int
    outputs: int
    tiles: int
    block: int
    pitch: int
    tasks: int
    room: Any  # (threads, block, pitch)
    x: Any
    x_step: int  # between its pixels
    counters: Any = None  # of the tasks claimed, and of the threads that have joined
    weight: Any = None  # (runs of outputs, 36, channels, run), or each task's gradient of that
    out: Any = None  # the output, or its gradient
    out_step: int = 0
    bias: Any = None
    silu: bool = False
    slope: float = 1.0
