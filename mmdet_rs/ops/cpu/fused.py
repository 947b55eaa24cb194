"""The forward pass in one kernel: a thread samples a few dozen positions, and multiplies them while they are cached.

In ``convolve`` the product's vectors run along the columns' rows, so a channels-last weight needs no packing, and
the output may have any layout. A tile of six positions by four outputs keeps 24 vectors of sums, which fit AVX-512's
registers. For fewer registers, ``convolve_runs`` takes the weight in runs of outputs, and writes channels-last.
"""

from collections.abc import Callable
from typing import Any

from .job import Job
from .kernels import make_plan, row_size, sample
from .lanes import WIDTH, advance, claim, full, get, load, part, put, store, totals
from .matrix import product, run_start

DEPTH = 1152  # six rows of this length stay in the first-level cache,
BREADTH = 64  # and so many filters in the second


@part
def _add(sums: Any, row: Any, filters: Any) -> Any:
    a, b, c, d = sums
    return a + row * filters[0], b + row * filters[1], c + row * filters[2], d + row * filters[3]


@part
def _step(sums: Any, rows: Any, filters: Any, at: int, count: int) -> Any:
    a, b, c, d = filters
    factors = load(a, at, count), load(b, at, count), load(c, at, count), load(d, at, count)
    return (
        _add(sums[0], load(rows[0], at, count), factors),
        _add(sums[1], load(rows[1], at, count), factors),
        _add(sums[2], load(rows[2], at, count), factors),
        _add(sums[3], load(rows[3], at, count), factors),
        _add(sums[4], load(rows[4], at, count), factors),
        _add(sums[5], load(rows[5], at, count), factors),
    )


@part
def _row(matrix: Any, row: int, count: int, size: int) -> Any:
    """One of ``count`` rows. A tile that overhangs the end repeats the last."""
    return advance(matrix, (row if row < count else count - 1) * size)


@part
def _tile(s: Job, columns: Any, row: int, length: int, output: int, start: int, stop: int, results: Any) -> None:
    """The 6×4 products of rows and filters, over entries ``start`` to ``stop``."""
    size = row_size(s)
    rows = (
        _row(columns, row, length, size),
        _row(columns, row + 1, length, size),
        _row(columns, row + 2, length, size),
        _row(columns, row + 3, length, size),
        _row(columns, row + 4, length, size),
        _row(columns, row + 5, length, size),
    )
    filters = (
        _row(s.weight, output, s.outputs, size),
        _row(s.weight, output + 1, s.outputs, size),
        _row(s.weight, output + 2, s.outputs, size),
        _row(s.weight, output + 3, s.outputs, size),
    )
    zero = full(s.x, 0)
    four = zero, zero, zero, zero
    sums, whole = (four, four, four, four, four, four), stop - stop % WIDTH
    for at in range(start, whole, WIDTH):
        sums = _step(sums, rows, filters, at, WIDTH)
    if whole < stop:
        sums = _step(sums, rows, filters, whole, stop - whole)
    results[0], results[1], results[2], results[3] = totals(sums[0])
    results[4], results[5], results[6], results[7] = totals(sums[1])
    results[8], results[9], results[10], results[11] = totals(sums[2])
    results[12], results[13], results[14], results[15] = totals(sums[3])
    results[16], results[17], results[18], results[19] = totals(sums[4])
    results[20], results[21], results[22], results[23] = totals(sums[5])


@part
def _multiply(s: Job, columns: Any, length: int, out: Any, results: Any) -> None:
    size = row_size(s)
    for start in range(0, size, DEPTH):
        stop = start + DEPTH if start + DEPTH < size else size
        for first in range(0, s.outputs, BREADTH):
            for row in range(0, length, 6):
                for output in range(first, first + BREADTH if first + BREADTH < s.outputs else s.outputs, 4):
                    _tile(s, columns, row, length, output, start, stop, results)
                    for i in range(6):
                        for j in range(4):
                            if row + i < length and output + j < s.outputs:
                                at = (row + i) * s.out_position_step + (output + j) * s.out_channel_step
                                before = get(out, at) if start else get(s.bias, output + j)
                                put(out, at, before + results[4 * i + j])


@part
def _multiply_runs(s: Job, columns: Any, length: int, out: Any, _: Any) -> None:
    size = row_size(s)
    for run in range(0, s.outputs, WIDTH):
        output, weight = run_start(run, s.outputs), advance(s.weight, run * size)
        bias = load(s.bias, output, WIDTH)
        for row in range(0, length, 6):
            sums = product(
                (bias, bias, bias, bias, bias, bias), advance(columns, row * size), size, 1, weight, WIDTH, size
            )
            for i in range(6):
                if row + i < length:
                    store(out, (row + i) * s.outputs + output, WIDTH, sums[i])


def _worker(multiply: Callable[..., None]) -> Callable[[Any], None]:
    def work(job: Any) -> None:
        """Each task is one piece, of ``length`` positions, and each thread has room for its columns."""
        s = job[0]
        plan, index = make_plan(s)
        columns = advance(s.columns, claim(advance(s.counters, 1)) * s.length * row_size(s))
        while True:
            task = claim(s.counters)
            if task >= s.tasks:
                break
            image, first = task // s.pieces, task % s.pieces * s.length
            length = s.length if first + s.length < s.positions else s.positions - first
            sample(plan, index, s, image, first, length, columns, s.sums)
            out = advance(s.out, image * s.positions * s.outputs + first * s.out_position_step)
            multiply(s, columns, length, out, plan)

    return work


convolve, convolve_runs = _worker(_multiply), _worker(_multiply_runs)
