"""SimAM attention (Yang et al., 2021)."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class SimAM(nn.Module):
    """Weights each position by how far it stands out from its channel. It has no parameters.

    Args:
        in_channels: Unused; mmdet passes it to every plugin.
        e_lambda: Added to each channel's variance.
    """

    def __init__(self, in_channels: int | None = None, e_lambda: float = 1e-4) -> None:
        super().__init__()
        if e_lambda <= 0:
            raise ValueError(f"e_lambda must be positive, not {e_lambda}")
        self.e_lambda = e_lambda

    def forward(self, x: Tensor) -> Tensor:
        # Squares overflow in fp16. bf16 has the range, and PyTorch accumulates its means in fp32.
        values = x.float() if x.dtype == torch.float16 else x
        centred = values - values.mean((2, 3), keepdim=True)
        energy = centred * centred
        positions = x.shape[2] * x.shape[3]
        variance = energy.mean((2, 3), keepdim=True).float() * (positions / max(positions - 1, 1))
        gain = (0.25 / (variance + self.e_lambda)).to(energy.dtype)
        return x * (energy * gain).add_(0.5).sigmoid_().to(x.dtype)
