"""Optimiser set-up: parameter groups, Muon, and mixed precision on any device."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from ..models.dense_heads.base import DenseHead
from .precision import fast_dtype


@OPTIM_WRAPPERS.register_module()
class AutoPrecisionOptimWrapper(OptimWrapper):
    """Mixed precision on a CPU or GPU, with loss scaling where that is fp16.

    Args:
        dtype: ``auto`` for the device's fastest, or ``float32``, ``bfloat16`` or ``float16``.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, dtype: str = "auto", **options: Any) -> None:
        super().__init__(optimizer, **options)
        if dtype not in ("auto", "float32", "bfloat16", "float16"):
            raise ValueError(f"dtype must be auto, float32, bfloat16 or float16, not {dtype!r}")
        self.device = optimizer.param_groups[0]["params"][0].device
        self.dtype = fast_dtype(self.device) if dtype == "auto" else getattr(torch, dtype)
        self._ranks = 0
        self.scaler = None
        if self.dtype == torch.float16:
            self.scaler = torch.cuda.amp.GradScaler() if self.device.type == "cuda" else torch.amp.GradScaler("cpu")

    def sum_over(self, batches: int, ranks: int) -> None:
        """Step after every ``batches`` batches, on gradients summed over them and over ``ranks``, not averaged."""
        self._accumulative_counts, self._ranks = batches, ranks

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss * self._ranks if self._ranks else super().scale_loss(loss)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        mixed = nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)
        with super().optim_context(model), mixed:
            yield

    def backward(self, loss: Tensor, **options: Any) -> None:
        super().backward(self.scaler.scale(loss) if self.scaler else loss, **options)

    def step(self, **options: Any) -> None:
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self._clip_grad()
        if self.scaler:
            self.scaler.step(self.optimizer, **options)
            self.scaler.update()
        else:
            self.optimizer.step(**options)

    def state_dict(self) -> dict:
        return {**super().state_dict(), "loss_scaler": self.scaler.state_dict() if self.scaler else {}}

    def load_state_dict(self, state_dict: dict) -> None:
        scaler = state_dict.pop("loss_scaler", None)
        if scaler and self.scaler:
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state_dict)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedOptimWrapperConstructor:
    """Sorts parameters into a few groups by ``role``, and decays only weight matrices.

    Roles are ``hidden`` (matrices between layers), ``edge`` (those that give offsets or predictions), ``bias`` and
    ``other``. ``paramwise_cfg`` may hold ``backbone_lr_mult``, for a pretrained backbone.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        self.config, self.backbone_lr_mult = dict(optim_wrapper_cfg), (paramwise_cfg or {}).get("backbone_lr_mult", 1)

    def __call__(self, model: nn.Module) -> OptimWrapper:
        model = getattr(model, "module", model)
        heads = [module for module in model.modules() if isinstance(module, DenseHead)]
        edges = {id(head.get_submodule(name).weight) for head in heads for name in head.channel_names(False, ())}
        groups = defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.dim() > 1:
                role = "edge" if id(weight) in edges or "conv_offset" in name or weight.shape[1] == 1 else "hidden"
            else:
                role = "bias" if name.endswith("bias") else "other"
            if weight.requires_grad:
                groups[role, self.backbone_lr_mult if name.startswith("backbone.") else 1].append(weight)
        config = {"type": "OptimWrapper", **self.config}
        optimizer = dict(config.pop("optimizer"))
        optimizer["params"] = [
            {"params": weights, "role": role, "lr": optimizer["lr"] * factor}
            | ({} if role in ("hidden", "edge") else {"weight_decay": 0.0})
            for (role, factor), weights in groups.items()
        ]
        return OPTIM_WRAPPERS.build(config, default_args={"optimizer": OPTIMIZERS.build(optimizer)})


# Three odd quintics, each the minimax fit to 1 over what the one before leaves. Together they take singular values
# in [0.015, 1] to within 0.17 of 1, for three fifths of the work of the usual five Newton–Schulz steps.
_QUINTICS = (7.7538, -21.5729, 15.278), (3.3682, -2.4323, 0.4733), (2.384, -1.6929, 0.3974)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Roughly the nearest semi-orthogonal matrices to ``(n, rows, columns)``."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if fast_dtype(x.device) == torch.bfloat16 else x
    for a, b, c in _QUINTICS:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for groups whose ``role`` is ``hidden``, and AdamW for the rest.

    Muon's steps are scaled to the size of AdamW's (Liu et al., 2025), so that one rate serves both.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float = 0.004,
        momentum: float = 0.9,
        beta2: float = 0.99,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "beta2": beta2, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            grads, means = [weight.grad for weight in weights], self._state(weights, "mean")
            torch._foreach_lerp_(means, grads, 1 - group["momentum"])
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            if group.get("role") == "hidden":
                self._muon(weights, torch._foreach_lerp(grads, means, group["momentum"]), group["lr"])
                continue
            steps = group["steps"] = group.get("steps", 0) + 1
            squares = self._state(weights, "square")
            torch._foreach_mul_(squares, group["beta2"])
            torch._foreach_addcmul_(squares, grads, grads, 1 - group["beta2"])
            roots = torch._foreach_sqrt(squares)
            torch._foreach_add_(roots, 1e-8)
            rate = group["lr"] * (1 - group["beta2"] ** steps) ** 0.5 / (1 - group["momentum"] ** steps)
            torch._foreach_addcdiv_(weights, means, roots, -rate)

    def _state(self, weights: list[Tensor], key: str) -> list[Tensor]:
        for weight in weights:
            if key not in self.state[weight]:
                self.state[weight][key] = torch.zeros_like(weight)
        return [self.state[weight][key] for weight in weights]

    @staticmethod
    def _muon(weights: list[Tensor], directions: Iterable[Tensor], lr: float) -> None:
        alike = defaultdict(list)
        for weight, direction in zip(weights, directions):
            # The order of a row's entries does not matter, and this one is free for channels-last weights.
            alike[weight.shape].append((weight.movedim(1, -1), direction.movedim(1, -1)))
        for pairs in alike.values():
            updates = orthogonalize(torch.stack([direction for _, direction in pairs]).flatten(2))
            rate = lr * 0.2 * max(updates.shape[1:]) ** 0.5
            for (weight, _), update in zip(pairs, updates):
                weight.sub_(update.reshape(weight.shape), alpha=rate)
