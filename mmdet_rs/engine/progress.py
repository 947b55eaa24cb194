"""Training as the command line shows it: a progress bar and a few lines, with mmengine's log kept in its file."""

import logging
import sys
import time
from datetime import timedelta
from typing import Any

from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from rich.progress import Progress
from torch import nn

from ..common.console import console, progress_bar, say
from .runner import RSRunner


class QuietRunner(RSRunner):
    def build_logger(self, *args: Any, **options: Any) -> MMLogger:
        logger = super().build_logger(*args, **options)
        for handler in logger.handlers:
            if type(handler) is logging.StreamHandler:
                handler.setLevel(logging.ERROR)
                handler.setStream(sys.stderr)
        return logger

    def train(self) -> nn.Module:
        with progress_bar(disable=self.rank > 0 or not console.is_terminal) as bar:
            if self.rank == 0:
                self.register_hook(_ProgressHook(bar))
            return super().train()


class _ProgressHook(Hook):
    priority = "LOWEST"

    def __init__(self, bar: Progress) -> None:
        self.bar, self.loss = bar, 0.0

    def before_train(self, runner: Runner) -> None:
        self.task = self.bar.add_task("training", total=runner.max_iters, completed=runner.iter)
        self.start = time.monotonic(), runner.iter

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: Any = None) -> None:
        self.loss += (outputs["loss"].item() - self.loss) / min(runner.iter + 1 - self.start[1], 50)
        done, period = runner.iter + 1, len(runner.train_dataloader)
        self.epoch = f"epoch {-(-done // period)}/{-(-runner.max_iters // period)}"
        self.bar.update(self.task, completed=done, description=f"{self.epoch}  loss {self.loss:.3f}")
        if not console.is_terminal and done % period == 0:
            left = (time.monotonic() - self.start[0]) * (runner.max_iters - done) / (done - self.start[1])
            say(f"{self.epoch}  loss {self.loss:.3f}  {timedelta(seconds=round(left))} left")

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        scores = {name.rpartition("/")[2]: value for name, value in (metrics or {}).items()}
        say("  ".join([self.epoch, *(f"{name} {scores[name]:.3f}" for name in ("AP", "AP50") if name in scores)]))
