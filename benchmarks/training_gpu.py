"""Training on a GPU: our YOLOv7-L against mmyolo's, on NWPU VHR-10 at 640 px.

Each side runs its shipped config with eight loader processes, mixed precision and cuDNN's search, on the same torch.
Neither validates or saves. The first epoch warms up, and the next three are timed whole, with loading, the optimiser
and the weights' average. So short an epoch shows much of the wait for its first batch; the step leaves that out.
"""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch

from .harness import Row, Timing, in_peer, report
from .recipes import Data, Finished, mmyolo_config, nwpu, our_config, train_until_finished

SIZE, BATCH, EPOCHS = 640, 16, 3


def time_epochs(config: Any) -> tuple[Timing, Timing]:
    """An epoch's time, and a step's."""
    from mmengine.hooks import Hook

    class Clock(Hook):
        priority = "LOWEST"

        def before_train_epoch(self, runner: Any) -> None:
            torch.cuda.synchronize()
            epochs.append([time.perf_counter()])
            if len(epochs) > EPOCHS + 1:
                raise Finished

        def after_train_iter(self, runner: Any, batch_idx: int, **_: Any) -> None:
            epochs[-1].append(time.perf_counter())

    epochs: list[list[float]] = []
    config.train_dataloader.batch_size = BATCH
    config.default_hooks.checkpoint = None
    train_until_finished(config, Clock())
    whole = [after[0] - before[0] for before, after in pairwise(epochs[1:])]
    return Timing.of(whole), Timing.of([end - start for marks in epochs[1:] for start, end in pairwise(marks[1:])])


def time_ours(data: Data, name: str) -> tuple[Timing, Timing]:
    return time_epochs(our_config(name, data, SIZE))


def time_mmyolo(data: Data) -> tuple[Timing, Timing]:
    import mmdet_rs  # noqa: F401  (lets mmdet be imported without compiled operators)

    config = mmyolo_config(data)
    config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    return time_epochs(config)


def rows() -> Iterator[Row]:
    works = [f"YOLOv7-L, GPU, {SIZE} px, batch {BATCH}, {part}" for part in ("an epoch", "a step")]
    if not torch.cuda.is_available():
        yield Row(works[0], None, "mmyolo", None, 2, "no GPU")
        return
    with nwpu() as data:
        theirs = in_peer("mmyolo-gpu", time_mmyolo, data)
        for work, ours, their in zip(works, in_peer(None, time_ours, data, "yolov7-l_dota"), theirs):
            yield Row(work, ours, "mmyolo", their, 2)


if __name__ == "__main__":
    report(rows())
