"""The hook that keeps a run folder: ``last.pth`` to resume from, ``best.pth`` to predict with."""

import itertools
import math
from collections import defaultdict
from pathlib import Path

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner, set_random_seed

from ..common.errors import UserError
from ..datasets.rs_dataset import RSDataset
from .hooks import bare_model


@HOOKS.register_module()
class RunFolderHook(Hook):
    """Saves after every epoch, keeps the run's history, and stops a run that has diverged. It needs ``RSRunner``.

    Args:
        interval: Iterations between saves, in a run that counts iterations.
        best: The metric that chooses ``best.pth``; by default the first whose name ends in ``AP``.
    """

    priority = "VERY_LOW"

    def __init__(self, interval: int = 1000, best: str | None = None) -> None:
        self.interval, self.best = interval, best
        self.history: list[dict[str, float]] = []
        self.best_value = -math.inf
        self._losses: dict[str, list[float]] = defaultdict(list)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume and "progress" in checkpoint:
            self.history, self.best_value = checkpoint["progress"]["history"], checkpoint["progress"]["best"]

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["progress"] = {"history": self.history, "best": self.best_value}

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if hasattr(loop, "dataloader_iterator"):
            # On resuming, this loop would load and discard every batch so far.
            loop.dataloader_iterator = itertools.chain(itertools.repeat(None, runner.iter), loop.dataloader_iterator)

    def before_train_epoch(self, runner: Runner) -> None:
        # An epoch's randomness depends on nothing before it, so a resumed run repeats an unbroken one.
        seed = set_random_seed((runner.seed + 7919 * runner.iter + runner.rank) % 2**32, deterministic=False)
        dataset = runner.train_dataloader.dataset
        # The workers of a run that counts iterations are under way by now, and never start again.
        if isinstance(dataset, RSDataset) and isinstance(runner.train_loop, EpochBasedTrainLoop):
            dataset.progress.fill_(runner.iter / runner.max_iters)
            dataset.epoch_seed.fill_(seed)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: dict | None = None
    ) -> None:
        for name, value in (outputs or {}).items():
            if name.startswith("loss"):
                self._losses[name].append(value.item())
        if not math.isfinite(self._losses["loss"][-1]):
            raise self._diverged(runner)
        done = runner.iter + 1
        if not isinstance(runner.train_loop, EpochBasedTrainLoop):
            validates = self._validates(runner, done, runner.max_iters)
            if validates or done % self.interval == 0 or done == runner.max_iters:
                self._end_period(runner, done / len(runner.train_dataloader), 0, done, validates)

    def after_train_epoch(self, runner: Runner) -> None:
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            done = runner.epoch + 1
            self._end_period(runner, done, done, runner.iter, self._validates(runner, done, runner.max_epochs))

    @staticmethod
    def _validates(runner: Runner, done: int, total: int) -> bool:
        loop = runner.train_loop
        return (
            runner.val_loop is not None and done >= loop.val_begin and (done % loop.val_interval == 0 or done == total)
        )

    def _end_period(self, runner: Runner, shown: float, epoch: int, iteration: int, validates: bool) -> None:
        values = [value.float().sum() for value in bare_model(runner).state_dict().values()]
        if not torch.stack(values).isfinite().all():
            raise self._diverged(runner)
        self.history.append({"epoch": shown, **{name: sum(seen) / len(seen) for name, seen in self._losses.items()}})
        self._losses.clear()
        self._position = {"epoch": epoch, "iter": iteration}
        if not validates:  # Otherwise saving waits for the score, so that the two files always agree.
            self._save(runner, best=self.best_value == -math.inf)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if not (self.history and metrics is not None and runner.message_hub.get_info("max_iters")):
            return
        scores = {name.rpartition("/")[2]: float(v) for name, v in metrics.items() if isinstance(v, int | float)}
        self.history[-1].update(scores)
        value = scores.get(self.best or next((name for name in scores if name.endswith("AP")), ""), math.nan)
        improved = value >= self.best_value
        self.best_value = value if improved else self.best_value
        self._save(runner, improved or self.best_value == -math.inf)

    def _save(self, runner: Runner, best: bool) -> None:
        thresholds = [entry["best_score"] for entry in self.history if 0 < entry.get("best_score", 0) < 1]
        meta = {**self._position, "score": thresholds[-1] if thresholds else None}
        if best:
            runner.save_checkpoint(runner.work_dir, "best.pth", save_optimizer=False, meta=meta)
        runner.save_checkpoint(runner.work_dir, "last.pth", meta=meta)

    @staticmethod
    def _diverged(runner: Runner) -> UserError:
        kept = "; last.pth keeps the last good weights" if Path(runner.work_dir, "last.pth").exists() else ""
        return UserError(
            f"{runner.work_dir}: training diverged at iteration {runner.iter + 1}{kept}; "
            "lower the rate with --cfg-options optim_wrapper.optimizer.lr=…"
        )
