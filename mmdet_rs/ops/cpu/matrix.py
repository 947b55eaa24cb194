"""The inner loop of a matrix product that suits AVX2: six rows by one run of ``WIDTH`` outputs.

The last run steps back to end at the last output, so none needs a mask.
"""

from typing import Any

from .lanes import WIDTH, advance, get, load, part, store


@part
def load_six(source: Any, step: int) -> Any:
    a, b, c = load(source, 0, WIDTH), load(source, step, WIDTH), load(source, 2 * step, WIDTH)
    return a, b, c, load(source, 3 * step, WIDTH), load(source, 4 * step, WIDTH), load(source, 5 * step, WIDTH)


@part
def store_six(target: Any, step: int, values: Any) -> None:
    store(target, 0, WIDTH, values[0])
    store(target, step, WIDTH, values[1])
    store(target, 2 * step, WIDTH, values[2])
    store(target, 3 * step, WIDTH, values[3])
    store(target, 4 * step, WIDTH, values[4])
    store(target, 5 * step, WIDTH, values[5])


@part
def run_start(run: int, channels: int) -> int:
    return run if run + WIDTH < channels else channels - WIDTH


@part
def product(sums: Any, left: Any, row_step: int, depth_step: int, right: Any, right_step: int, depth: int) -> Any:
    """``sums`` plus a ``(6, depth)`` matrix times a ``(depth, WIDTH)`` one. The sums fill 12 of AVX2's 16 registers."""
    a, b, c, d, e, f = sums
    for _ in range(depth):
        row = load(right, 0, WIDTH)
        a, b, c = a + row * get(left, 0), b + row * get(left, row_step), c + row * get(left, 2 * row_step)
        d, e = d + row * get(left, 3 * row_step), e + row * get(left, 4 * row_step)
        f = f + row * get(left, 5 * row_step)
        left, right = advance(left, depth_step), advance(right, right_step)
    return a, b, c, d, e, f
