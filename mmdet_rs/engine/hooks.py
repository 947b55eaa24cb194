"""Hooks that shape training: the schedule, the weight average and the anchors."""

import math
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmdet.structures.bbox import get_box_tensor
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..geometry.tensors import sides, to_le90
from ..models.task_modules.anchor_generator import KMeansAnchorGenerator


def bare_model(runner: Runner) -> nn.Module:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


@HOOKS.register_module()
class ScheduleHook(Hook):
    """Warm-up and decay as functions of the run's progress, so that they follow any number of epochs.

    Args:
        shape: ``cosine`` or ``linear`` decay.
        final: The last rate, as a share of the first.
        warmup_share, warmup_epochs, warmup_iters: Warm-up lasts the longest of these.
        warmup_bias_lr: The rate from which biases start, where the rest start from 0.
        warmup_momentum: The momentum from which SGD starts.
        nominal_batch: YOLOv7's accumulation: gradients of a loss that grows with the batch are summed over this
            many images, rising from one batch during warm-up.
    """

    priority = "HIGHEST"  # The rate must be set before it is logged.

    def __init__(
        self,
        shape: str = "cosine",
        final: float = 0.01,
        warmup_share: float = 0.0,
        warmup_epochs: float = 0,
        warmup_iters: int = 0,
        warmup_bias_lr: float = 0.0,
        warmup_momentum: float | None = None,
        nominal_batch: int | None = None,
    ) -> None:
        if shape not in ("cosine", "linear"):
            raise ValueError(f"shape must be cosine or linear, not {shape!r}")
        self.shape, self.final, self.nominal_batch = shape, final, nominal_batch
        self.warmups = warmup_share, warmup_epochs, warmup_iters
        self.warmup_bias_lr, self.warmup_momentum = warmup_bias_lr, warmup_momentum

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict | None = None) -> None:
        done = runner.iter / runner.max_iters
        left = (1 + math.cos(math.pi * done)) / 2 if self.shape == "cosine" else 1 - done
        share, epochs, iters = self.warmups
        warm = min(
            (runner.iter + 1) / max(share * runner.max_iters, epochs * len(runner.train_dataloader), iters, 1), 1
        )
        for group in runner.optim_wrapper.param_groups:
            start = self.warmup_bias_lr if group.get("role") == "bias" else 0
            rate = group.setdefault("initial_lr", group["lr"]) * (self.final + (1 - self.final) * left)
            group["lr"] = start + (rate - start) * warm
            if self.warmup_momentum is not None:
                momentum = group.setdefault("initial_momentum", group["momentum"])
                group["momentum"] = self.warmup_momentum + (momentum - self.warmup_momentum) * warm
        if self.nominal_batch and data_batch:
            most = self.nominal_batch / (len(data_batch["inputs"]) * runner.world_size)
            runner.optim_wrapper.sum_over(max(round(1 + (most - 1) * warm), 1), runner.world_size)


@HOOKS.register_module()
class WeightAverageHook(Hook):
    """An exponential moving average of the weights, which validation uses and checkpoints hold.

    It averages parameters and batch statistics. Other buffers, such as anchors and PCA bases, stay as they are.

    Args:
        decay: The decay that the average tends to.
        ramp: After n updates, the decay is ``decay (1 − exp(−n / ramp))``.
        span: If given, the average instead looks back over this share of the updates so far, which suits any run.
    """

    def __init__(self, decay: float = 0.9999, ramp: float = 2000, span: float | None = None) -> None:
        self.decay, self.ramp, self.span = decay, ramp, span
        self.updates = 0
        self.live: dict[str, Tensor] = {}
        self.averages: dict[str, Tensor] = {}

    def before_train(self, runner: Runner) -> None:
        model = bare_model(runner)
        self.live = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
        for prefix, module in model.named_modules():
            if isinstance(module, _BatchNorm):
                self.live |= {name: value for name, value in module.named_buffers(prefix) if value.is_floating_point()}
        restored, self.averages = self.averages, {name: value.clone() for name, value in self.live.items()}
        for name, value in restored.items():
            self.live[name].copy_(value)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: object = None
    ) -> None:
        if any(weight.grad is not None for weight in runner.optim_wrapper.param_groups[0]["params"]):
            return  # Gradients are still accumulating, so the weights have not moved.
        self.updates += 1
        if self.span:
            decay = min(1 - 1 / (1 + self.span * self.updates), self.decay)
        else:
            decay = self.decay * (1 - math.exp(-self.updates / self.ramp))
        torch._foreach_lerp_(list(self.averages.values()), list(self.live.values()), 1 - decay)

    def _swap(self) -> None:
        for name, live in self.live.items():
            held = live.clone()
            live.copy_(self.averages[name])
            self.averages[name] = held

    def before_val_epoch(self, runner: Runner) -> None:
        self._swap()

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._swap()

    def after_train(self, runner: Runner) -> None:
        self._swap()
        self.live, self.averages = {}, {}

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["state_dict"].update({name: value.cpu() for name, value in self.averages.items()})
        if "optimizer" in checkpoint:
            unaveraged = {name: value.cpu() for name, value in self.live.items()}
            checkpoint["weight_average"] = {"updates": self.updates, "unaveraged": unaveraged}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume and "weight_average" in checkpoint:
            # The model is about to get the average. ``before_train`` trades it for these.
            self.updates, self.averages = (checkpoint["weight_average"][key] for key in ("updates", "unaveraged"))


@HOOKS.register_module()
class AnchorFitHook(Hook):
    """Fits every unfitted ``KMeansAnchorGenerator`` to the training boxes, at the network's input scale.

    Args:
        samples: How many samples to take through the pipeline, unless the data set is windowed by ``RSDataset``.
    """

    def __init__(self, samples: int = 500) -> None:
        self.samples = samples

    def before_train(self, runner: Runner) -> None:
        for module in bare_model(runner).modules():
            if isinstance(module, KMeansAnchorGenerator) and not module.fitted:
                try:
                    before, after = module.fit(self._sizes(runner.train_dataloader.dataset))
                    runner.logger.info(f"Anchors' mean IoU went from {before.mean_iou:.3f} to {after.mean_iou:.3f}")
                except ValueError as error:
                    runner.logger.info(f"The default anchors stay: {error}")
                broadcast(module.sizes)

    def _sizes(self, dataset: Any) -> np.ndarray:
        if getattr(dataset, "size", None) and hasattr(dataset, "object_sizes"):
            return dataset.object_sizes()
        chosen = np.unique(np.linspace(0, len(dataset) - 1, self.samples).astype(int))
        boxes = [get_box_tensor(dataset[int(index)]["data_samples"].gt_instances.bboxes) for index in chosen]
        return sides(to_le90(torch.cat(boxes))).double().numpy()
