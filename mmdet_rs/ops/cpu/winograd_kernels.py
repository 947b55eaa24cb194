"""A 3×3 convolution and its weight gradient by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), on channels-last maps.

A tile of 6×6 inputs becomes 36 terms, each of which meets one matrix of weights, and the 36 products become 4×4
outputs. That is a quarter of the usual multiplications. A thread takes a few dozen tiles through all three steps,
so that their terms stay in its cache.
"""

from collections.abc import Callable
from typing import Any

from .job import TileJob
from .lanes import WIDTH, advance, claim, full, get, load, part, real, scratch, store
from .matrix import load_six, product, run_start, store_six
from .norm_kernels import activate


@part
def _input_terms(x: Any, d: Any) -> Any:
    two, four, five = real(x, 2), real(x, 4), real(x, 5)
    even, odd, near, far = d[4] - d[2] * four, d[3] - d[1] * four, d[4] - d[2], (d[3] - d[1]) * two
    first, last = d[4] + d[0] * four - d[2] * five, d[5] + d[1] * four - d[3] * five
    return first, even + odd, even - odd, near + far, near - far, last


@part
def _outputs(x: Any, m: Any) -> Any:
    a, b, c, d = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + a + c, b + d * real(x, 2), a + c * real(x, 4), b + d * real(x, 8) + m[5]


@part
def _gradient_terms(x: Any, g: Any) -> Any:
    """The transpose of ``_outputs``, on the first four of ``g``."""
    a, b, c, d = g[0] + g[2], g[1] + g[3], g[0] + g[2] * real(x, 4), g[1] * real(x, 2) + g[3] * real(x, 8)
    return g[0], a + b, a - b, c + d, c - d, g[3]


@part
def _place(s: TileJob, tile: int) -> tuple[int, int, int]:
    """The first pixel of a tile's image, and the tile's top and left."""
    across, down = (s.width + 3) // 4, (s.height + 3) // 4
    return tile // (across * down) * s.height * s.width, tile // across % down * 4, tile % across * 4


@part
def _pixel(s: TileJob, row: Any, step: int, column: int) -> Any:
    return load(row, column * step, WIDTH) if 0 <= column < s.width else full(row, 0)


def _transform(terms_of: Callable[..., Any], side: int, margin: int) -> Any:
    @part
    def transform(s: TileJob, source: Any, step: int, channels: int, tile: int, terms: Any, half: Any) -> None:
        """Write one tile's ``(36, channels)`` terms. ``half`` holds a run of them between the rows and the columns."""
        image, top, left = _place(s, tile)
        top, left, zero = top - margin, left - margin, full(source, 0)
        for run in range(0, channels, WIDTH):
            channel = run_start(run, channels)
            for y in range(side):
                values = zero, zero, zero, zero, zero, zero
                if 0 <= top + y < s.height:
                    row = advance(source, (image + (top + y) * s.width) * step + channel)
                    a, b, c = _pixel(s, row, step, left), _pixel(s, row, step, left + 1), _pixel(s, row, step, left + 2)
                    d, e = _pixel(s, row, step, left + 3), _pixel(s, row, step, left + 4)
                    values = terms_of(source, (a, b, c, d, e, _pixel(s, row, step, left + 5)))
                store_six(advance(half, 6 * y * WIDTH), WIDTH, values)
            for x in range(6):
                values = terms_of(source, load_six(advance(half, x * WIDTH), 6 * WIDTH))
                store_six(advance(terms, x * channels + channel), 6 * channels, values)

    return transform


_transform_input, _transform_gradient = _transform(_input_terms, 6, 1), _transform(_gradient_terms, 4, 0)


@part
def _write_tile(s: TileJob, tile: int, channel: int, products: Any) -> None:
    image, top, left = _place(s, tile)
    bias, zero = load(s.bias, channel, WIDTH), full(s.x, 0)
    for x in range(6):
        column = advance(products, x * WIDTH)
        a, b, c, d = _outputs(s.x, load_six(column, 6 * WIDTH))
        store_six(column, 6 * WIDTH, (a, b, c, d, zero, zero))
    for y in range(4 if top + 4 < s.height else s.height - top):
        values = _outputs(s.x, load_six(advance(products, 6 * y * WIDTH), WIDTH))
        row = advance(s.out, (image + (top + y) * s.width + left) * s.outputs + channel)
        for x in range(4):
            if left + x < s.width:
                store(row, x * s.outputs, WIDTH, activate(s, values[x] + bias))


def convolve(job: Any) -> None:
    """Each task is one block of tiles. A product that overhangs the block's end goes where nothing reads it."""
    s = job[0]
    terms = advance(s.room, claim(advance(s.counters, 1)) * s.block * s.pitch)
    products, half, zero = advance(terms, 36 * s.channels), scratch(get(s.x, 0), 576), full(s.x, 0)
    while True:
        task = claim(s.counters)
        if task >= s.tasks:
            break
        first = task * s.block
        count = s.block if first + s.block < s.tiles else s.tiles - first
        for tile in range(count):
            _transform_input(s, s.x, s.x_step, s.channels, first + tile, advance(terms, tile * s.pitch), half)
        for run in range(0, s.outputs, WIDTH):
            for term in range(36):
                weight = advance(s.weight, (36 * run + term * WIDTH) * s.channels)
                for tile in range(0, count, 6):
                    left = advance(terms, tile * s.pitch + term * s.channels)
                    sums = product((zero, zero, zero, zero, zero, zero), left, s.pitch, 1, weight, WIDTH, s.channels)
                    store_six(advance(products, tile * s.pitch + term * WIDTH), s.pitch, sums)
            for tile in range(count):
                _write_tile(s, first + tile, run_start(run, s.outputs), advance(products, tile * s.pitch))


def weight_gradient(job: Any) -> None:
    """Each task sums a fixed share of the tiles into weights of its own, whose channels are padded to sixes."""
    s = job[0]
    half, padded, runs = scratch(get(s.x, 0), 576), (s.channels + 5) // 6 * 6, (s.outputs + WIDTH - 1) // WIDTH
    while True:
        task = claim(s.counters)
        if task >= s.tasks:
            break
        terms, last = advance(s.room, task * s.block * s.pitch), s.tiles * (task + 1) // s.tasks
        gradients = advance(terms, 36 * s.channels)
        for first in range(s.tiles * task // s.tasks, last, s.block):
            count = s.block if first + s.block < last else last - first
            for tile in range(count):
                at = tile * s.pitch
                _transform_input(s, s.x, s.x_step, s.channels, first + tile, advance(terms, at), half)
                _transform_gradient(s, s.out, s.out_step, s.outputs, first + tile, advance(gradients, at), half)
            for term in range(36):
                for run in range(runs):
                    right = advance(gradients, term * s.outputs + run_start(run * WIDTH, s.outputs))
                    for channel in range(0, padded, 6):
                        total = advance(s.weight, (((task * runs + run) * 36 + term) * padded + channel) * WIDTH)
                        left = advance(terms, term * s.channels + channel)
                        sums = product(load_six(total, WIDTH), left, 1, s.pitch, right, s.pitch, count)
                        store_six(total, WIDTH, sums)
