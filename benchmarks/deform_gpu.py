"""DCNv2 on a GPU, in float16, against the faster of torchvision and (if it is installed here) mmcv.

It needs only torch, torchvision and Triton: run ``python -m benchmarks.deform_gpu`` in a copy of the repository.
The shapes are those of ``deform.py`` at batch 8. Each side has the memory layout that suits it. Before it is timed,
our kernel's output and gradients are compared with the ``torch`` backend's in float32. Calls are queued ten at a
time, as a network's layers are, and timed by the host's clock, so Python's share counts.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add

import torch
from torch import Tensor

from .deform import SUITES, Case, passes
from .harness import Row, Timing, measure, report

TARGETS = {"forward": 4, "forward and backward": 3}
BATCH = 8
QUEUED = 10
WHERE = {"device": "cuda", "dtype": torch.float16}


def peers() -> dict[str, Callable[..., Tensor]]:
    from torchvision.ops import deform_conv2d

    from mmdet_rs.ops import mmcv_backend

    def torchvision(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, *settings: int) -> Tensor:
        return deform_conv2d(x, offset, weight, bias, *settings[:3], mask)

    if not mmcv_backend.available("cuda"):
        return {"torchvision": torchvision}
    from mmcv.ops import modulated_deform_conv2d

    return {"torchvision": torchvision, "mmcv": modulated_deform_conv2d}


def check(ours: Callable[..., Tensor], case: Case) -> None:
    def reference(*arguments: Tensor | int) -> Tensor:
        return ours(*(item.float() if isinstance(item, Tensor) else item for item in arguments), backend="torch").half()

    found, expected = (passes(operator, case._replace(batch=2), **WHERE) for operator in (ours, reference))
    for a, b in zip([found[0](), *found[1]()], [expected[0](), *expected[1]()]):
        if not (a.float() - b.float()).norm() <= 0.01 * b.float().norm():
            raise ArithmeticError(f"the Triton kernels are wrong for {case}")


def cost(work: Callable[[], object]) -> tuple[Timing, int]:
    """The time, and the most bytes that are held at once beyond the inputs."""

    def queue() -> None:
        for _ in range(QUEUED):
            work()

    timing = measure(queue, repeats=15, seconds=0.3, wait=torch.cuda.synchronize) / QUEUED
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return timing, torch.cuda.max_memory_allocated() - before


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        for name, target in TARGETS.items():
            yield Row(f"DCNv2 {name}, GPU, float16", None, "mmcv or torchvision", None, target, "no GPU")
        return
    from mmdet_rs.ops import deform_conv2d

    ours, others = partial(deform_conv2d, backend="triton"), peers()
    for suite, cases in SUITES.items():
        pairs: dict[str, list[tuple[Timing, Timing]]] = {name: [] for name in TARGETS}
        for case in (case._replace(batch=BATCH) for case in cases):
            check(ours, case)
            their_passes = {peer: passes(others[peer], case._replace(channels_last=False), **WHERE) for peer in others}
            for index, (name, work) in enumerate(zip(TARGETS, passes(ours, case, **WHERE))):
                costs = {peer: cost(works[index]) for peer, works in their_passes.items()}
                peer = min(costs, key=lambda peer: costs[peer][0].median)
                (our_time, our_bytes), (their_time, their_bytes) = cost(work), costs[peer]
                pairs[name].append((our_time, their_time))
                note = f"{our_bytes / 2**20:.0f} MB against {their_bytes / 2**20:.0f} MB"
                yield Row(f"DCNv2 {name}, GPU, {case}", our_time, peer, their_time, None, note)
        for name, target in TARGETS.items():
            our_time, their_time = (reduce(add, column) for column in zip(*pairs[name]))
            yield Row(f"DCNv2 {name}, GPU, **sum of {suite}**", our_time, " or ".join(others), their_time, target)


if __name__ == "__main__":
    report(rows())
