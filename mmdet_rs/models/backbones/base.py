"""What every backbone shares: chosen outputs, frozen stages and frozen normalisation."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class StagedBackbone(BaseModule):
    """A stem, then stages at strides 4, 8, 16 and 32.

    Args:
        stem: Everything before the first stage.
        stages: The stages, in order.
        out_indices: Which stages to return, counted from 0.
        frozen_stages: -1 freezes nothing, 0 the stem, and n the stem and the first n stages, as in mmdet's ResNet.
        norm_eval: Keep batch statistics fixed during training.
    """

    def __init__(
        self,
        stem: nn.Module,
        stages: Sequence[nn.Module],
        out_indices: Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        norm_eval: bool = False,
        init_cfg: dict | list | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if not out_indices or not set(out_indices) <= set(range(len(stages))):
            raise ValueError(f"out_indices must be chosen from 0 to {len(stages) - 1}, not {out_indices}")
        if not -1 <= frozen_stages <= len(stages):
            raise ValueError(f"frozen_stages must be from -1 to {len(stages)}, not {frozen_stages}")
        self.stem = stem
        # Later stages would get no gradient, which stops distributed training.
        self.stages = nn.ModuleList(stages[: max(out_indices) + 1])
        self.out_indices, self.frozen_stages, self.norm_eval = tuple(out_indices), frozen_stages, norm_eval
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(x)
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return tuple(maps[index] for index in self.out_indices)

    def train(self, mode: bool = True) -> "StagedBackbone":
        super().train(mode)
        for part in [self.stem, *self.stages][: self.frozen_stages + 1]:
            part.eval().requires_grad_(False)
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self
