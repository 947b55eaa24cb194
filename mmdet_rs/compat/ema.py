"""Keeping fitted state out of mmengine's weight averages."""

from functools import cache, wraps

from mmengine.model import BaseAveragedModel
from torch import nn


@cache
def never_average(kind: type[nn.Module]) -> None:
    """Have mmengine's averaged models copy the buffers of every ``kind`` of module, and no others.

    With ``update_buffers=True``, as in mmdet's RTMDet and YOLOX configs, mmengine averages every float buffer and
    leaves integer ones at their first value. It gives a module no way to opt out, so its update is wrapped.
    """
    update = BaseAveragedModel.update_parameters

    @wraps(update)
    def update_parameters(self: BaseAveragedModel, model: nn.Module) -> None:
        update(self, model)
        if self.update_buffers:
            for copy, source in zip(self.module.modules(), model.modules()):
                if isinstance(source, kind):
                    for stale, current in zip(copy.buffers(), source.buffers()):
                        stale.copy_(current)

    BaseAveragedModel.update_parameters = update_parameters
