"""MwdpNet's neck."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from ..layers.cagm import CAGM
from ..layers.dp_module import DPModule
from ..layers.fusion import WeightedFusion
from ..layers.pyramid import CBR, check_counts, check_levels, check_widths, top_down


@MODELS.register_module()
class MwdpNeck(BaseModule):
    """A feature pyramid with weighted fusion, DPModule and CAGM. With all three off it is a plain FPN.

    Args:
        in_channels: The channels of the backbone's maps, finest first.
        out_channels: The channels of every output; there is one for each input, of the same size.
        fusion, dp, cagm: False to leave that part out, True for its defaults, or a dict of its options.
        norm_cfg: BN by default.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        fusion: bool | dict = True,
        dp: bool | dict = True,
        cagm: bool | dict = True,
        norm_cfg: dict | None = None,
        init_cfg: dict | list | None = None,
    ) -> None:
        super().__init__(init_cfg)
        check_widths("in_channels", in_channels)
        check_counts(out_channels=out_channels)
        self.in_channels, self.out_channels = list(in_channels), out_channels
        self.fusion = self.dp = self.cagm = None

        if (options := _switch("fusion", fusion)) is not None:
            self.fusion = WeightedFusion(in_channels, out_channels, norm_cfg=norm_cfg, **options)
        self.laterals = nn.ModuleList(
            nn.Identity() if self.fusion and level == 0 else CBR(channels, out_channels, 1, norm_cfg)
            for level, channels in enumerate(in_channels)
        )
        if (options := _switch("dp", dp)) is not None:
            self.dp = DPModule(out_channels, len(in_channels), norm_cfg=norm_cfg, **options)
        else:
            self.outputs = nn.ModuleList(CBR(out_channels, out_channels, 3, norm_cfg) for _ in in_channels)
        if (options := _switch("cagm", cagm)) is not None:
            self.cagm = nn.ModuleList(CAGM(out_channels, **options) for _ in in_channels)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        check_levels(inputs, self.in_channels, "MwdpNeck's in_channels")
        maps = [lateral(x) for lateral, x in zip(self.laterals, self.fusion(inputs) if self.fusion else inputs)]
        maps = self.dp(maps) if self.dp else [output(x) for output, x in zip(self.outputs, top_down(maps))]
        if self.cagm:
            maps = [cagm(high, low) for cagm, high, low in zip(self.cagm, maps, inputs)]
        return tuple(maps)


def _switch(name: str, value: bool | dict) -> dict | None:
    """The options of a part, or None if it is off."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True, False or a dict of options, not {value!r}")
    return {} if value else None
