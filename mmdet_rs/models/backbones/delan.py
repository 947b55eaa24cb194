"""DCN-YOLO's backbone."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import nn

from ..layers.conv import Conv
from ..layers.elan import ELAN, downsample
from .base import StagedBackbone

# Stem: (channels, kernel, stride) of each convolution. Stages: (input channels, ELAN width, chain length, output
# channels); with no chain, a stage is one 3×3 convolution. On a CPU, large maps cost far more than their FLOPs.
SIZES: dict[str, dict] = {
    "n": {
        "stem": [(32, 6, 4)],
        "stages": [(32, 0, 0, 32), (64, 32, 4, 64), (128, 64, 4, 128), (192, 96, 2, 192)],
        "light": True,
    },
    "s": {
        "stem": [(32, 3, 2), (64, 3, 2)],
        "stages": [(64, 32, 4, 128), (128, 64, 4, 256), (256, 128, 4, 512), (512, 128, 4, 512)],
    },
    "l": {
        "stem": [(32, 3, 1), (64, 3, 2), (64, 3, 1), (128, 3, 2)],
        "stages": [(128, 64, 4, 256), (256, 128, 4, 512), (512, 256, 4, 1024), (1024, 256, 4, 1024)],
    },
}


@MODELS.register_module()
class DELANNet(StagedBackbone):
    """YOLOv7's backbone with deformable ELAN and MP blocks. Its four stages have strides 4, 8, 16 and 32.

    Args:
        arch: ``n``, ``s``, ``l``, or a table like those of ``SIZES``.
        in_channels: Bands of the image.
        deformable_stages: Stages, counted from 0, whose ELAN is deformable.
        deformable_downsampling: Whether those stages also down-sample deformably.
        act: The activation's registered name.

    The other arguments are those of :class:`StagedBackbone`.
    """

    def __init__(
        self,
        arch: str | dict = "l",
        in_channels: int = 3,
        deformable_stages: Sequence[int] = (0, 1, 2, 3),
        deformable_downsampling: bool = True,
        act: str = "SiLU",
        out_indices: Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        norm_eval: bool = False,
        init_cfg: dict | list | None = None,
    ) -> None:
        if isinstance(arch, str) and arch not in SIZES:
            raise ValueError(f"arch must be one of {', '.join(SIZES)}, not {arch!r}")
        if in_channels < 1:
            raise ValueError(f"in_channels must be at least 1, not {in_channels}")
        if not set(deformable_stages) <= {0, 1, 2, 3}:
            raise ValueError(f"deformable_stages must be chosen from 0 to 3, not {deformable_stages}")
        table = SIZES[arch] if isinstance(arch, str) else arch
        stem, stages, channels = nn.Sequential(), [], in_channels
        for width, kernel, stride in table["stem"]:
            stem.append(Conv(channels, width, kernel, stride, act))
            channels = width
        for index, (entry, width, depth, out) in enumerate(table["stages"]):
            deformable, stage = index in deformable_stages, nn.Sequential()
            if index:
                light = table.get("light", False)
                stage.append(downsample(channels, entry, light, deformable and deformable_downsampling, act))
            if depth:
                stage.append(ELAN(entry, width, out, depth, deformable=deformable, act=act))
            else:
                stage.append(Conv(entry, out, 3, act=act, deformable=deformable))
            stages.append(stage)
            channels = out
        super().__init__(stem, stages, out_indices, frozen_stages, norm_eval, init_cfg)
        self.out_channels = [table["stages"][index][-1] for index in out_indices]
