"""Anchors that are fitted to the training data and kept in the checkpoint."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models.task_modules import AnchorGenerator
from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from ...geometry.anchors import Fit, default_anchors, fit_anchors


@TASK_UTILS.register_module()
class KMeansAnchorGenerator(AnchorGenerator, nn.Module):
    """An mmdet anchor generator whose sizes come from K-means++. ``AnchorFitHook`` fits them before training.

    Args:
        strides: The stride of each level.
        base_sizes: The ``(w, h)`` of each level's anchors until fitted; by default, four cells on a side.
        num_anchors: Anchors a level, where ``base_sizes`` is not given.
        fit: False keeps ``base_sizes``.
        seed: Seeds the clustering.
    """

    sizes: Tensor
    fitted: Tensor

    def __init__(
        self,
        strides: Sequence[int],
        base_sizes: Sequence[Sequence[Sequence[float]]] | None = None,
        num_anchors: int = 3,
        fit: bool = True,
        seed: int = 0,
        use_box_type: bool = False,
    ) -> None:
        nn.Module.__init__(self)
        if base_sizes is None:
            base_sizes = default_anchors(strides, num_anchors).tolist()
        if len(base_sizes) != len(strides) or len({len(level) for level in base_sizes}) != 1 or not base_sizes[0]:
            raise ValueError(f"base_sizes needs the same number of (w, h) for each of the {len(strides)} strides")
        self.strides = [(stride, stride) for stride in strides]
        self.seed, self.use_box_type = seed, use_box_type
        self.register_buffer("sizes", torch.tensor(base_sizes, dtype=torch.float32))
        self.register_buffer("fitted", torch.tensor(not fit))

    @property
    def base_anchors(self) -> list[Tensor]:
        """Each level's anchors, centred on its first cell."""
        return [torch.cat([s - size, s + size], 1) / 2 for (s, _), size in zip(self.strides, self.sizes.float())]

    def grid_priors(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        if self.training and not self.fitted:
            warnings.warn(
                "KMeansAnchorGenerator is unfitted; add dict(type='AnchorFitHook') to custom_hooks", stacklevel=2
            )
        return super().grid_priors(*args, **kwargs)

    def fit(self, sizes: np.ndarray) -> tuple[Fit, Fit]:
        """Fit to ``(n, 2)`` box sides in input pixels, and return the fit before and after."""
        self.fitted.fill_(True)
        strides = [stride for stride, _ in self.strides]
        before, after = fit_anchors(sizes, self.sizes.cpu().double().numpy(), strides, self.seed)
        self.sizes.copy_(torch.from_numpy(after.anchors))
        return before, after

    def __repr__(self) -> str:
        return f"KMeansAnchorGenerator(strides={self.strides}, sizes={self.sizes.tolist()})"
