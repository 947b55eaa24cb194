"""Bilinear sampling and its gradients, on flat channels-last arrays.

A *sample* is one tap at one output position; sample ``position·K + tap`` fills that row of the *columns*. Both
kernels first plan a block of samples, in branch-free loops that LLVM vectorises, and then walk their channels.
A neighbour outside the image gets a share of zero and an index inside it, so no offset can read out of bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .job import Job
from .lanes import WIDTH, advance, claim, full, get, load, part, put, real, scratch, sigmoid, store, totals

BLOCK = 9 * WIDTH
# The rows of a plan. SHARE and DOT have four each, for the upper left, upper right, lower left and lower right.
Y, X, MASK, UPPER, LOWER, LEFT, RIGHT = (row * BLOCK for row in range(7))
SHARE, DOT, PLAN_SIZE = 7 * BLOCK, 11 * BLOCK, 15 * BLOCK
# The rows of its indices: four of pixels, then where the field holds the offsets and the mask.
OFFSET_AT, MASK_AT, INDEX_SIZE = 4 * BLOCK, 5 * BLOCK, 6 * BLOCK


@part
def row_size(s: Job) -> int:
    """The length of one position's samples, side by side."""
    return s.kernel_height * s.kernel_width * s.channels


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
        for i in range(0, count, WIDTH):
            store(plan, MASK + i, WIDTH, sigmoid(plan, load(plan, MASK + i, WIDTH)))

    height, width = real(plan, s.height), real(plan, s.width)
    for i in range(count):
        ys, xs, mask = plan[Y + i], plan[X + i], plan[MASK + i]
        inside = (ys > -one) & (ys < height) & (xs > -one) & (xs < width)  # false for NaN
        ys, xs = (ys if inside else zero), (xs if inside else zero)
        top, left = np.floor(ys), np.floor(xs)
        has_upper, has_lower = inside & (top >= zero), inside & (top + one < height)
        has_left, has_right = left >= zero, left + one < width
        # Before AVX-512, only 32-bit integers convert and multiply as vectors.
        y0, y1 = np.int32(top if has_upper else zero), np.int32(top + one if has_lower else top)
        x0, x1 = np.int32(left if has_left else zero), np.int32(left + one if has_right else left)
        index[i], index[BLOCK + i] = np.uint32(y0 * s.width + x0), np.uint32(y0 * s.width + x1)
        index[2 * BLOCK + i], index[3 * BLOCK + i] = np.uint32(y1 * s.width + x0), np.uint32(y1 * s.width + x1)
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
def _neighbours(s: Job, index: Any, i: int) -> Any:
    a, b, c, d = _four(index, i)
    return a * s.channels, b * s.channels, c * s.channels, d * s.channels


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
        at, share = _neighbours(s, index, i), _four(plan, SHARE + i)
        for channel in range(0, whole, WIDTH):
            _blend(x, at, share, channel, WIDTH, columns, i * s.channels)
        if 0 < whole < depth:  # Writing some channels twice is quicker than a masked store on AVX2.
            _blend(x, at, share, depth - WIDTH, WIDTH, columns, i * s.channels)
        elif whole < depth:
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
    zero = full(x, 0)
    for i in range(count):
        at, share = _neighbours(s, index, i), _four(plan, SHARE + i)
        dots = zero, zero, zero, zero
        for channel in range(0, whole, WIDTH):
            dots = _spread(x, at, share, channel, WIDTH, columns, i * s.channels, grad_x, dots)
        if whole < depth:
            dots = _spread(x, at, share, whole, depth - whole, columns, i * s.channels, grad_x, dots)
        a, b, c, d = totals(dots)
        plan[DOT + i], plan[DOT + BLOCK + i], plan[DOT + 2 * BLOCK + i], plan[DOT + 3 * BLOCK + i] = a, b, c, d
    _field_gradient(plan, index, grad_field, s, count)


@part
def make_plan(s: Job) -> Any:
    """Room on the stack for a plan and its indices."""
    return scratch(real(s.x, 0), PLAN_SIZE), scratch(np.int64(0), INDEX_SIZE)


def _walker(handle_block: Callable[..., None]) -> Any:
    @part
    def walk(plan: Any, index: Any, s: Job, image: int, first: int, length: int, columns: Any, sums: Any) -> None:
        """Take ``length`` positions of one image through their blocks of samples."""
        taps = s.kernel_height * s.kernel_width
        field_start = image * s.positions * 3 * s.deform_groups * taps
        field, grad_field = advance(s.field, field_start), advance(s.grad_field, field_start)
        for start in range(0, length * taps, BLOCK):
            count = BLOCK if start + BLOCK < length * taps else length * taps - start
            for group in range(s.deform_groups):
                _plan(plan, index, field, s, group, first * taps + start, count)
                channel = group * (s.channels // s.deform_groups)
                x = advance(s.x, image * s.height * s.width * s.channels + channel)
                block = advance(columns, start * s.channels + channel)
                handle_block(plan, index, s, count, x, block, advance(sums, channel), grad_field)

    return walk


def _worker(walk: Callable[..., None]) -> Callable[[Any], None]:
    def work(job: Any) -> None:
        """A thread's loop: it claims tasks until none is left."""
        s = job[0]
        plan, index = make_plan(s)
        units, image_size = s.images * s.pieces, s.height * s.width * s.channels
        while True:
            task = claim(s.counters)
            if task >= s.tasks:
                break
            for unit in range(task * units // s.tasks, (task + 1) * units // s.tasks):
                image, piece = unit // s.pieces, unit % s.pieces
                start, stop = s.length * piece // s.pieces, s.length * (piece + 1) // s.pieces
                columns = advance(s.columns, (image * s.length + start) * row_size(s))
                sums = advance(s.spare_sums, (piece - 1) * s.images * image_size) if piece else s.sums
                sums = advance(sums, image * image_size)
                walk(plan, index, s, s.image + image, s.first + start, stop - start, columns, sums)

    return work


sample = _walker(_gather_block)
gather, scatter = _worker(sample), _worker(_walker(_scatter_block))
