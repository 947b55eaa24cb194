"""Training-mode batch normalisation with its activation, and their gradients, on channels-last rows.

Each kernel sweeps the rows twice: first for two sums of each channel, and then to write its result. Tasks keep their
own sums, which are added in order, so the result does not depend on the number of threads.
"""

from collections.abc import Callable
from typing import Any

from .job import NormJob
from .lanes import WIDTH, advance, claim, full, get, if_positive, load, part, peek, real, sigmoid, store

BLOCK = 16  # rows, few enough to stay in the first-level cache while each run of their channels is visited


@part
def _add_sums(s: NormJob, task: int, channel: int, count: int, first: Any, second: Any) -> None:
    at = 2 * task * s.channels + channel
    store(s.sums, at, count, load(s.sums, at, count) + first)
    store(s.sums, at + s.channels, count, load(s.sums, at + s.channels, count) + second)


@part
def _total_sums(s: NormJob, channel: int) -> tuple[float, float]:
    first, second = 0.0, 0.0
    for task in range(s.tasks):
        first += s.sums[2 * task * s.channels + channel]
        second += s.sums[(2 * task + 1) * s.channels + channel]
    return first, second


@part
def _transform(s: NormJob, channel: int, count: int) -> Any:
    """The normalised value is ``(x - mean) * scale + bias``."""
    scale = load(s.statistics, s.channels + channel, count) * load(s.weight, channel, count)
    return load(s.statistics, channel, count), scale, load(s.bias, channel, count)


@part
def _sum_moments(s: NormJob, task: int, start: int, stop: int, channel: int, count: int) -> None:
    # Measured from the first row, the squares keep their precision where the mean is far from zero.
    origin, first, second = load(s.x, channel, count), full(s.x, 0), full(s.x, 0)
    for row in range(start, stop):
        value = load(s.x, row * s.channels + channel, count) - origin
        first, second = first + value, second + value * value
    _add_sums(s, task, channel, count, first, second)


@part
def _settle_statistics(s: NormJob) -> None:
    s.batches[0] += 1
    for channel in range(s.channels):
        first, second = _total_sums(s, channel)
        mean, variance = get(s.x, channel) + first / s.rows, abs(second - first * first / s.rows) / s.rows
        s.statistics[channel], s.statistics[s.channels + channel] = mean, (variance + s.eps) ** -0.5
        s.running_mean[channel] += s.momentum * (mean - s.running_mean[channel])
        s.running_var[channel] += s.momentum * (variance * s.rows / (s.rows - 1) - s.running_var[channel])


@part
def activate(s: Any, z: Any) -> Any:
    return z * sigmoid(s.x, z) if s.silu else if_positive(z, z, z * real(s.x, s.slope))


@part
def _write_output(s: NormJob, task: int, start: int, stop: int, channel: int, count: int) -> None:
    mean, scale, bias = _transform(s, channel, count)
    for row in range(start, stop):
        z = (load(s.x, row * s.channels + channel, count) - mean) * scale + bias
        store(s.out, row * s.channels + channel, count, activate(s, z))


@part
def _below_activation(s: NormJob, row: int, channel: int, count: int, transform: Any) -> Any:
    """The gradient of the normalised value, and ``x`` less its mean."""
    mean, scale, bias = transform
    centred = load(s.x, row * s.channels + channel, count) - mean
    grad, z = load(s.grad, row * s.grad_step + channel, count), centred * scale + bias
    if s.silu:
        gate = sigmoid(s.x, z)
        return grad * (gate + z * (gate - gate * gate)), centred
    return if_positive(z, grad, grad * real(s.x, s.slope)), centred


@part
def _sum_gradients(s: NormJob, task: int, start: int, stop: int, channel: int, count: int) -> None:
    transform, first, second = _transform(s, channel, count), full(s.x, 0), full(s.x, 0)
    for row in range(start, stop):
        grad, centred = _below_activation(s, row, channel, count, transform)
        first, second = first + grad, second + grad * centred
    _add_sums(s, task, channel, count, first, second)


@part
def _settle_gradients(s: NormJob) -> None:
    for channel in range(s.channels):
        first, second = _total_sums(s, channel)
        s.grad_bias[channel], s.grad_weight[channel] = first, second * s.statistics[s.channels + channel]


@part
def _write_gradient(s: NormJob, task: int, start: int, stop: int, channel: int, count: int) -> None:
    transform, share = _transform(s, channel, count), real(s.x, 1 / s.rows)
    shift = load(s.grad_bias, channel, count) * share
    tilt = load(s.grad_weight, channel, count) * load(s.statistics, s.channels + channel, count) * share
    for row in range(start, stop):
        grad, centred = _below_activation(s, row, channel, count, transform)
        store(s.out, row * s.channels + channel, count, (grad - shift - centred * tilt) * transform[1])


def _sweep(visit: Callable[..., None]) -> Any:
    @part
    def sweep(s: NormJob, task: int) -> None:
        last, whole = s.rows * (task + 1) // s.tasks, s.channels - s.channels % WIDTH
        for start in range(s.rows * task // s.tasks, last, BLOCK):
            stop = start + BLOCK if start + BLOCK < last else last
            for channel in range(0, whole, WIDTH):
                visit(s, task, start, stop, channel, WIDTH)
            if whole < s.channels:
                visit(s, task, start, stop, whole, s.channels - whole)

    return sweep


def _worker(sum_up: Any, settle: Any, write: Any) -> Callable[[Any], None]:
    def work(job: Any) -> None:
        """Threads claim each task twice. The one that ends the first round settles the sums, while the others wait."""
        s = job[0]
        summed = advance(s.counters, 1)
        while True:
            task = claim(s.counters)
            if task >= 2 * s.tasks:
                break
            if task < s.tasks:
                sum_up(s, task)
                if claim(summed) == s.tasks - 1:
                    settle(s)
                    claim(summed)
            else:
                while peek(summed) <= s.tasks:
                    pass
                write(s, 2 * s.tasks - 1 - task)  # the rows read last are the likeliest to be cached

    return work


forward = _worker(_sweep(_sum_moments), _settle_statistics, _sweep(_write_output))
backward = _worker(_sweep(_sum_gradients), _settle_gradients, _sweep(_write_gradient))
