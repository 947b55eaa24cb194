"""What each published idea costs in time: a nano model's training step with and without it, at 320 px.

The variants are those of ``accuracy.py``. They take turns on the same batches of NWPU VHR-10, so that a change in the
machine's load falls on all alike. A step includes assignment and the optimiser, but not loading.
"""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from .accuracy import WITHOUT
from .harness import DATA, Row, Timing, report

STEPS, WARMUP = 20, 2


def _runner(model: str, changes: dict, out: Path):
    from mmdet_rs.apis.compose import Options, compose
    from mmdet_rs.engine.progress import QuietRunner

    changes = {f"model.{key}": value for key, value in changes.items()}
    config = compose(model, Options(DATA / "nwpu" / "train", size=320, resize=True, cfg_options=changes))
    config.work_dir = str(out)
    return QuietRunner.from_cfg(config)


def _stepper(runner) -> Callable[[dict], float]:
    optimiser = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.model.init_weights()

    def step(batch: dict) -> float:
        start = time.perf_counter()
        runner.model.train_step(batch, optimiser)
        return time.perf_counter() - start

    return step


def rows() -> Iterator[Row]:
    from mmdet_rs.common.memory import keep_freed_memory

    keep_freed_memory()
    for model, parts in WITHOUT.items():
        with TemporaryDirectory() as folder:
            runners = [_runner(model, changes, Path(folder)) for changes in ({}, *parts.values())]
            steps = [_stepper(runner) for runner in runners]
            rounds = [[step(batch) for step in steps] for batch in islice(runners[0].train_dataloader, WARMUP + STEPS)]
        whole, *others = map(Timing.of, zip(*rounds[WARMUP:]))
        for part, timing in zip(parts, others):
            note = f"{timing.median / whole.median - 1:+.1%}"
            yield Row(f"A step of `{model}` without {part}", timing, "Ours, whole", whole, None, note)


if __name__ == "__main__":
    report(rows())
