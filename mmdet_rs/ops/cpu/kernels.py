"""Bilinear sampling and its gradients, on flat channels-last arrays.

A *sample* is one tap at one output position; sample ``position·K + tap`` fills that row of the *columns*. Both
kernels first plan a block of samples, in branch-free loops that LLVM vectorises, and then walk their channels.
A neighbour outside the image gets a share of zero and an index inside it, so no offset can read out of bounds.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import cfunc, njit, types

from ...common.jit import jit
from .lanes import WIDTH, advance, claim, get, load, put, real, scratch, store, totals, zeros

BLOCK = 144
# The rows of a plan. SHARE and DOT have four each, for the upper left, upper right, lower left and lower right.
Y, X, MASK, UPPER, LOWER, LEFT, RIGHT = (row * BLOCK for row in range(7))
SHARE, DOT, PLAN_SIZE = 7 * BLOCK, 11 * BLOCK, 15 * BLOCK
# The rows of its indices: four of pixels, then where the field holds the offsets and the mask.
OFFSET_AT, MASK_AT, INDEX_SIZE = 4 * BLOCK, 5 * BLOCK, 6 * BLOCK

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
STORAGE = {"bfloat16": types.int16, "float32": types.float32, "float64": types.float64}
part = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)


class Job(NamedTuple):
    """All that the threads need for one chunk of columns, as 64-bit words. The first seven are addresses.

    A chunk is ``length`` positions from ``first`` on, in each of ``images`` images from ``image`` on. Each image's
    positions are cut into ``pieces``, and the pieces are dealt out as ``tasks``, which threads claim by ``counter``.
    """

    counter: Any
    x: Any
    field: Any
    columns: Any
    grad_field: Any
    sums: Any  # (images, H, W, C): the gradient of x from each image's first piece
    spare_sums: Any  # (pieces - 1, images, H, W, C): that from the others, so that no two threads add to one place
    image: int
    images: int
    first: int
    length: int
    pieces: int
    tasks: int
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


@part
def _plan(plan: Any, index: Any, field: Any, s: Job, group: int, first: int, count: int) -> None:
    """Find the four neighbours, and their shares, of ``count`` samples of one deform group in one image."""
    taps = s.kernel_height * s.kernel_width
    position, tap = first // taps, first % taps
    row, column = position // s.out_width, position % s.out_width
    tap_row, tap_column = tap // s.kernel_width, tap % s.kernel_width
    for i in range(count):
        start = position * s.field_position_step
        offset_at = start + 2 * (group * taps + tap) * s.field_channel_step
        mask_at = start + ((2 * s.deform_groups + group) * taps + tap) * s.field_channel_step
        index[OFFSET_AT + i], index[MASK_AT + i] = offset_at, mask_at
        y = row * s.stride_y - s.padding_y + tap_row * s.dilation_y
        x = column * s.stride_x - s.padding_x + tap_column * s.dilation_x
        plan[Y + i] = real(plan, y) + get(field, offset_at)
        plan[X + i] = real(plan, x) + get(field, offset_at + s.field_channel_step)
        plan[MASK + i] = get(field, mask_at)
        tap, tap_column = tap + 1, tap_column + 1
        if tap_column == s.kernel_width:
            tap_row, tap_column = tap_row + 1, 0
            if tap == taps:
                position, column, tap, tap_row = position + 1, column + 1, 0, 0
                if column == s.out_width:
                    row, column = row + 1, 0

    zero, one = real(plan, 0), real(plan, 1)
    if s.logits:
        for i in range(count):
            # exp(-logit) as a series for its 32nd root, since a call to libm would not vectorise.
            t = plan[MASK + i] * real(plan, -1 / 32)
            t = one if t > one else -one if t < -one else t
            power = one
            for term in range(8, 0, -1):
                power = one + power * (t * real(plan, 1 / term))
            for _ in range(5):
                power *= power
            plan[MASK + i] = one / (one + power)

    height, width = real(plan, s.height), real(plan, s.width)
    for i in range(count):
        ys, xs, mask = plan[Y + i], plan[X + i], plan[MASK + i]
        inside = (ys > -one) & (ys < height) & (xs > -one) & (xs < width)  # false for NaN
        ys, xs = (ys if inside else zero), (xs if inside else zero)
        top, left = np.floor(ys), np.floor(xs)
        y, x = np.int64(top), np.int64(left)
        has_upper, has_lower = inside & (y >= 0), inside & (y + 1 < s.height)
        has_left, has_right = x >= 0, x + 1 < s.width
        y0, y1 = (y if has_upper else 0), (y + 1 if has_lower else y)
        x0, x1 = (x if has_left else 0), (x + 1 if has_right else x)
        index[i], index[BLOCK + i] = (y0 * s.width + x0) * s.channels, (y0 * s.width + x1) * s.channels
        index[2 * BLOCK + i] = (y1 * s.width + x0) * s.channels
        index[3 * BLOCK + i] = (y1 * s.width + x1) * s.channels
        on_upper, on_lower = (one if has_upper else zero), (one if has_lower else zero)
        on_left, on_right = (one if has_left else zero), (one if has_right else zero)
        plan[UPPER + i], plan[LOWER + i], plan[LEFT + i], plan[RIGHT + i] = on_upper, on_lower, on_left, on_right
        down, across = ys - top, xs - left
        plan[Y + i], plan[X + i] = down, across
        upper, lower = on_upper * (one - down) * mask, on_lower * down * mask
        to_left, to_right = on_left * (one - across), on_right * across
        plan[SHARE + i], plan[SHARE + BLOCK + i] = upper * to_left, upper * to_right
        plan[SHARE + 2 * BLOCK + i], plan[SHARE + 3 * BLOCK + i] = lower * to_left, lower * to_right


@part
def _four(rows: Any, i: int) -> Any:
    return rows[i], rows[BLOCK + i], rows[2 * BLOCK + i], rows[3 * BLOCK + i]


@part
def _blend(x: Any, at: Any, share: Any, channel: int, count: int, columns: Any, to: int) -> Any:
    """Write ``count`` channels of a sample, and return its neighbours."""
    a, b = load(x, at[0] + channel, count), load(x, at[1] + channel, count)
    c, d = load(x, at[2] + channel, count), load(x, at[3] + channel, count)
    store(columns, to + channel, count, a * share[0] + b * share[1] + c * share[2] + d * share[3])
    return a, b, c, d


@part
def _gather_block(
    plan: Any, index: Any, s: Job, count: int, x: Any, columns: Any, grad_x: Any, grad_field: Any
) -> None:
    """Fill the columns of the planned samples."""
    depth = s.channels // s.deform_groups
    whole = depth - depth % WIDTH
    for i in range(count):
        at, share = _four(index, i), _four(plan, SHARE + i)
        for channel in range(0, whole, WIDTH):
            _blend(x, at, share, channel, WIDTH, columns, i * s.channels)
        if whole < depth:
            _blend(x, at, share, whole, depth - whole, columns, i * s.channels)


@part
def _spread(
    x: Any, at: Any, share: Any, channel: int, count: int, columns: Any, to: int, grad_x: Any, dots: Any
) -> Any:
    """Hand ``count`` channels of a sample's gradient to its neighbours, and add its products with them to ``dots``."""
    grad = load(columns, to + channel, count)
    a, b, c, d = _blend(x, at, share, channel, count, columns, to)
    for k in range(4):
        store(grad_x, at[k] + channel, count, load(grad_x, at[k] + channel, count) + grad * share[k])
    return dots[0] + grad * a, dots[1] + grad * b, dots[2] + grad * c, dots[3] + grad * d


@part
def _field_gradient(plan: Any, index: Any, grad_field: Any, s: Job, count: int) -> None:
    """Turn each sample's four products into the gradients of its offsets and mask."""
    one = real(plan, 1)
    for i in range(count):
        down, across, mask = plan[Y + i], plan[X + i], plan[MASK + i]
        a, b, c, d = _four(plan, DOT + i)
        a, b = a * plan[UPPER + i] * plan[LEFT + i], b * plan[UPPER + i] * plan[RIGHT + i]
        c, d = c * plan[LOWER + i] * plan[LEFT + i], d * plan[LOWER + i] * plan[RIGHT + i]
        upper, lower = a + (b - a) * across, c + (d - c) * across
        plan[Y + i] = (lower - upper) * mask
        plan[X + i] = ((b - a) * (one - down) + (d - c) * down) * mask
        plan[MASK + i] = (upper + (lower - upper) * down) * (mask * (one - mask) if s.logits else one)
    for i in range(count):
        put(grad_field, index[OFFSET_AT + i], plan[Y + i])
        put(grad_field, index[OFFSET_AT + i] + s.field_channel_step, plan[X + i])
        put(grad_field, index[MASK_AT + i], plan[MASK + i])


@part
def _scatter_block(
    plan: Any, index: Any, s: Job, count: int, x: Any, columns: Any, grad_x: Any, grad_field: Any
) -> None:
    """The reverse. The columns come in holding their gradient, and leave holding the samples, for the weight's."""
    depth = s.channels // s.deform_groups
    whole = depth - depth % WIDTH
    for i in range(count):
        at, share = _four(index, i), _four(plan, SHARE + i)
        dots = zeros(x), zeros(x), zeros(x), zeros(x)
        for channel in range(0, whole, WIDTH):
            dots = _spread(x, at, share, channel, WIDTH, columns, i * s.channels, grad_x, dots)
        if whole < depth:
            dots = _spread(x, at, share, whole, depth - whole, columns, i * s.channels, grad_x, dots)
        a, b, c, d = totals(dots)
        plan[DOT + i], plan[DOT + BLOCK + i], plan[DOT + 2 * BLOCK + i], plan[DOT + 3 * BLOCK + i] = a, b, c, d
    _field_gradient(plan, index, grad_field, s, count)


def _worker(handle_block: Callable[..., None]) -> Any:
    """A thread's loop: it claims tasks until none is left, and takes each through its blocks of samples."""

    @part
    def work(s: Job) -> None:
        plan, index = scratch(real(s.x, 0), PLAN_SIZE), scratch(np.int64(0), INDEX_SIZE)
        taps, image_size = s.kernel_height * s.kernel_width, s.height * s.width * s.channels
        units = s.images * s.pieces
        while True:
            task = claim(s.counter)
            if task >= s.tasks:
                break
            for unit in range(task * units // s.tasks, (task + 1) * units // s.tasks):
                image, piece = unit // s.pieces, unit % s.pieces
                field_start = (s.image + image) * s.positions * 3 * s.deform_groups * taps
                sums = advance(s.spare_sums, (piece - 1) * s.images * image_size) if piece else s.sums
                last = s.length * (piece + 1) // s.pieces * taps
                for start in range(s.length * piece // s.pieces * taps, last, BLOCK):
                    count = BLOCK if start + BLOCK < last else last - start
                    for group in range(s.deform_groups):
                        _plan(plan, index, advance(s.field, field_start), s, group, s.first * taps + start, count)
                        channel = group * (s.channels // s.deform_groups)
                        x = advance(s.x, (s.image + image) * image_size + channel)
                        columns = advance(s.columns, (image * s.length * taps + start) * s.channels + channel)
                        grad_x, grad_field = (
                            advance(sums, image * image_size + channel),
                            advance(s.grad_field, field_start),
                        )
                        handle_block(plan, index, s, count, x, columns, grad_x, grad_field)

    return work


_gather, _scatter = _worker(_gather_block), _worker(_scatter_block)


def gather(job: Any) -> None:
    _gather(job[0])


def scatter(job: Any) -> None:
    _scatter(job[0])


@cache
def compiled(kernel: Callable[[Any], None], x_type: str, field_type: str) -> Any:
    """``gather`` or ``scatter`` as a C function of a ``Job``'s address, which threads can run without the GIL."""
    x, field = STORAGE[x_type], STORAGE[field_type]
    exact = types.float64 if x == types.float64 else types.float32
    words = [types.CPointer(item) for item in (types.int64, x, field, x, field, exact, exact)]
    words += [types.int64] * (len(Job._fields) - len(words))
    signature = types.void(types.CPointer(types.NamedTuple(words, Job)))
    return jit(compiler=partial(cfunc, signature), **OPTIONS)(kernel)
