"""MwdpNet's high-dimensional shallow-feature enhancement, with the schedule that fits its PCA."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.logging import MessageHub
from torch import Tensor, nn

from .pca import RunningPCA
from .pyramid import CBR, check_counts, check_levels, enlarge, halve, top_down


@MODELS.register_module()
class DPModule(nn.Module):
    """Joins each level's top-down features with the principal components of the levels around it.

    Takes and returns ``num_levels`` maps of ``in_channels`` channels, finest first and each half the size of the
    one before, so it can follow an FPN.

    Like batch normalisation, it fits itself in training mode and needs no hook: in the first forward pass, and
    then every ``interval`` passes. A refit waits for the optimiser's step, so accumulated gradients share one basis.

    Args:
        in_channels: The channels of every map.
        num_levels: The number of maps.
        components: The principal components kept at each level.
        interval: Training passes between refits.
        momentum: The weight of the newest statistics in a refit.
        samples: The most positions taken from one image at one level.
        freeze: The last fraction of an mmengine run during which the PCA stays fixed.
        norm_cfg: BN by default.
    """

    def __init__(
        self,
        in_channels: int,
        num_levels: int = 4,
        components: int = 64,
        interval: int = 50,
        momentum: float = 0.2,
        samples: int = 4096,
        freeze: float = 0.25,
        norm_cfg: dict | None = None,
    ) -> None:
        super().__init__()
        check_counts(
            in_channels=in_channels, num_levels=num_levels, components=components, interval=interval, samples=samples
        )
        if components > in_channels:
            raise ValueError(f"components must be at most in_channels ({in_channels}), not {components}")
        if not 0 < momentum <= 1:
            raise ValueError(f"momentum must be above 0 and at most 1, not {momentum}")
        if not 0 <= freeze <= 1:
            raise ValueError(f"freeze must be from 0 to 1, not {freeze}")
        self.in_channels, self.interval, self.freeze = in_channels, interval, freeze
        levels = range(num_levels)
        self.pca = nn.ModuleList(RunningPCA(in_channels, components, momentum, samples) for _ in levels)
        self.outputs = nn.ModuleList(CBR(components + in_channels, in_channels, 3, norm_cfg) for _ in levels)
        self._passes = [0] * num_levels  # In each level's open window.
        self._weight_version = -1

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        check_levels(inputs, [self.in_channels] * len(self.pca), "DPModule's in_channels, with num_levels,")
        averages = _neighbourhood_means(inputs)
        if self.training and (unfolded := [pca for pca in self.pca if isinstance(pca, RunningPCA)]):
            self._fit(unfolded, averages)
        parts = zip(self.outputs, self.pca, averages, top_down(inputs))
        return tuple(output(torch.cat([pca(average), deep], 1)) for output, pca, average, deep in parts)

    def fold(self) -> None:
        """Replace each PCA with its 1×1 convolution, for inference."""
        self.pca = nn.ModuleList(pca.to_conv() if isinstance(pca, RunningPCA) else pca for pca in self.pca)

    def open_windows(self) -> list[tuple[int, Tensor | None]]:
        """Each level's passes and sums since its last refit. Resuming needs them; the weights do not."""
        return [(passes, pca.window) for passes, pca in zip(self._passes, self.pca)]  # type: ignore[misc]

    def reopen(self, windows: Sequence[tuple[int, Tensor | None]]) -> None:
        """Go on from what ``open_windows`` gave."""
        for level, (passes, window) in enumerate(windows):
            self._passes[level], self.pca[level].window = passes, window  # type: ignore[assignment]

    def _fit(self, pcas: Sequence[RunningPCA], averages: Sequence[Tensor]) -> None:
        """Every branch depends only on what all ranks share, since a refit is a collective call."""
        frozen, may_refit = _progress() >= 1 - self.freeze, self._step_begins()
        counts = torch.stack([pca.refits for pca in pcas]).tolist()  # in one transfer from the device
        for level, (pca, average, refits) in enumerate(zip(pcas, averages, counts)):
            if frozen and refits:
                continue
            pca.collect(average)
            self._passes[level] += 1
            if may_refit and (not refits or self._passes[level] >= self.interval) and pca.refit():
                self._passes[level] = 0

    def _step_begins(self) -> bool:
        """False while gradients from earlier passes wait for the optimiser, whose step changes a weight's version."""
        weight = next(self.outputs.parameters())
        stepped, self._weight_version = weight._version != self._weight_version, weight._version
        return stepped or weight.grad is None


def _progress() -> float:
    """The fraction of the current mmengine training run that is done; 0 outside one."""
    hub = MessageHub.get_current_instance()
    return hub.get_info("iter", 0) / hub.get_info("max_iters", 1) if hub.get_info("loop_stage") == "train" else 0.0


def _neighbourhood_means(levels: Sequence[Tensor]) -> list[Tensor]:
    """At each level's size, the mean of that level, those next to it and the finest."""
    means, finest = [], levels[0]
    for index, level in enumerate(levels):
        others = [enlarge(levels[index + 1], level)] if index + 1 < len(levels) else []
        if index >= 1:
            finest = halve(finest, level)
            others.append(finest)
        if index >= 2:
            others.append(halve(levels[index - 1], level))
        means.append(sum(others, level) / (len(others) + 1))
    return means
