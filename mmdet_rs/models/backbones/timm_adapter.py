"""Pretrained timm networks as backbones."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...common.errors import UserError
from ...compat.stack import explained

STRIDES = 4, 8, 16, 32
# timm warns of the classifier's weights, which a backbone does not use.
logging.getLogger("timm.models._builder").addFilter(lambda record: "Unexpected keys" not in record.getMessage())


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """The maps of a timm network at strides 4, 8, 16 and 32. ``mean`` and ``std`` are its normalisation, of 0–255.

    Args:
        name: A name from ``timm.list_models()``.
        pretrained: Start from its published weights, whose stem timm adapts to ``in_channels``.
        file: Those weights, where they cannot be downloaded.
        in_channels: Bands of the image.
        out_indices: Which of the four maps to return.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool = True,
        file: str | None = None,
        in_channels: int = 3,
        out_indices: Sequence[int] = (0, 1, 2, 3),
    ) -> None:
        super().__init__()
        with explained():
            import timm

        # A prefix such as hf-hub: would fetch an architecture, and weights files name their backbone.
        if ":" in name or not timm.is_model(name):
            raise UserError(
                f"{name}: is not one of timm's models; try mobilenetv4_conv_small, convnext_atto or resnet18"
            )
        try:
            strides = timm.create_model(name, features_only=True).feature_info.reduction()
            indices = [strides.index(STRIDES[index]) for index in out_indices]
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{name}: does not give maps at strides 4 to 32; choose a convolutional network") from error
        options = {"features_only": True, "in_chans": in_channels, "out_indices": indices}
        try:
            if file and pretrained:
                self.network = _from_file(name, file, options)
            else:
                self.network = timm.create_model(name, pretrained=pretrained, **options)
        except Exception as error:  # The hub's client and each file format raise their own kinds.
            if file:
                raise UserError(f"{file}: does not hold weights of {name}; give its model.safetensors") from error
            source = timm.get_pretrained_cfg(name).hf_hub_id or name
            raise UserError(
                f"{name}: its weights could not be downloaded; "
                f"fetch model.safetensors of {source} from the Hugging Face hub, and give it with --backbone-file"
            ) from error
        self.out_channels = self.network.feature_info.channels()
        self.mean, self.std = ([255 * value for value in self.network.pretrained_cfg[key]] for key in ("mean", "std"))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(x))


def _from_file(name: str, file: str, options: dict) -> Any:
    """timm passes over weights that a file lacks. They show by keeping the random values that they started with."""
    import timm

    with torch.random.fork_rng(devices=[]):
        blank = timm.create_model(name, **options)
    network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": file}, **options)
    for (key, weight), start in zip(network.named_parameters(), blank.parameters()):
        if weight.dim() > 1 and torch.equal(weight, start) and start.unique().numel() > 1:
            raise KeyError(key)
    return network
