"""Principal component analysis of a feature map, fitted while the network trains."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from mmengine import dist
from torch import Tensor, nn

from ...compat.ema import never_average

MIN_SAMPLES = 512
# Share of the mean variance that is added along the old basis, so that ties (dead channels) resolve in its favour.
_TIE_BREAK = 1e-6


class RunningPCA(nn.Module):
    """Projects each position of ``(N, C, H, W)`` onto the top principal components: ``z = basis.T @ (x - mean)``.

    ``collect`` adds positions to an open window, and ``refit`` blends that window into the buffers. The buffers
    are constants to autograd, stay float32 in a half-precision model, and are copied rather than averaged by EMA.

    Args:
        channels: C.
        components: The channels of the output.
        momentum: The weight of each new window; the first has weight 1.
        samples: The most positions that ``collect`` takes from one image.
    """

    mean: Tensor
    covariance: Tensor
    basis: Tensor
    refits: Tensor

    def __init__(self, channels: int, components: int, momentum: float = 0.2, samples: int = 4096) -> None:
        super().__init__()
        self.momentum, self.samples = momentum, samples
        noise = torch.randn(channels, components, generator=torch.Generator().manual_seed(0), device="cpu")
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("covariance", torch.zeros(channels, channels))
        self.register_buffer("basis", torch.linalg.qr(noise).Q.contiguous())
        self.register_buffer("refits", torch.tensor(0))
        # The sum of v v^T for v = (x - mean, 1): outer products, sums and the count in one matrix.
        # It differs between ranks, so it is no buffer: DDP would overwrite it with rank 0's.
        self.window: Tensor | None = None
        never_average(RunningPCA)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self._kernel()
        return F.conv2d(x, weight.to(x.dtype), bias.to(x.dtype))

    def to_conv(self) -> nn.Conv2d:
        """The 1×1 convolution that gives the same output."""
        channels, components = self.basis.shape
        conv = nn.Conv2d(channels, components, 1, device="meta")
        conv.weight, conv.bias = (nn.Parameter(value, requires_grad=False) for value in self._kernel())
        return conv

    @torch.no_grad()
    def collect(self, x: Tensor) -> None:
        """Add regularly spaced positions of each image to the window, unless any of them is not finite."""
        positions = x.permute(0, 2, 3, 1).flatten(1, 2)
        count = positions.shape[1]
        if count > self.samples:
            steps = torch.arange(self.samples, device=x.device)
            positions = positions.index_select(1, steps * (count - 1) // max(self.samples - 1, 1))
        with torch.autocast(x.device.type, enabled=False):
            rows = F.pad(positions.flatten(0, 1).float() - self.mean, (0, 1), value=1.0)
            moments = rows.T @ rows
        moments = moments.where(moments.isfinite().all(), 0.0)
        self.window = moments if self.window is None else self.window.to(x.device) + moments

    @torch.no_grad()
    def refit(self) -> bool:
        """Update the buffers from every rank's window; all ranks must call this together.

        Returns:
            False, leaving the windows open, if they hold fewer than ``MIN_SAMPLES`` positions in all.
        """
        size = len(self.mean) + 1
        pooled = self.mean.new_zeros(size, size) if self.window is None else self.window.to(self.mean, copy=True)
        dist.all_reduce(pooled)
        if pooled[-1, -1] < MIN_SAMPLES:
            return False
        if dist.is_main_process():
            self._solve(pooled.cpu().double())
        for buffer in self.buffers():
            dist.broadcast(buffer)
        self.window = None
        return True

    def _solve(self, moments: Tensor) -> None:
        mean, covariance, old = (value.cpu().double() for value in (self.mean, self.covariance, self.basis))
        moments = moments / moments[-1, -1]
        shift = moments[-1, :-1]
        spread = torch.outer(shift, shift)
        rate = self.momentum if self.refits else 1.0
        covariance = (1 - rate) * covariance + rate * (moments[:-1, :-1] - spread) + rate * (1 - rate) * spread
        tie_break = _TIE_BREAK * covariance.diagonal().mean().clamp(min=1e-30) * old @ old.T
        top = torch.linalg.eigh(covariance + tie_break).eigenvectors[:, -old.shape[1] :]
        # Of all bases of that subspace take the nearest to the old one: later layers then see no flip or reordering.
        left, _, right = torch.linalg.svd(top.T @ old)
        self.basis.copy_(top @ left @ right)
        self.mean.copy_(mean + rate * shift)
        self.covariance.copy_(covariance)
        self.refits += 1

    def _kernel(self) -> tuple[Tensor, Tensor]:
        """Copies, so that a refit cannot change what an earlier forward pass saved for its backward pass."""
        weight = self.basis.T.clone(memory_format=torch.contiguous_format)
        return weight[:, :, None, None], -(weight * self.mean).sum(1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "RunningPCA":
        def keep_dtype(buffer: Tensor) -> Tensor:
            changed = fn(buffer)
            return changed if changed.dtype == buffer.dtype else buffer.to(changed.device)

        return super()._apply(keep_dtype)

    def _load_from_state_dict(self, *args: object, **kwargs: object) -> None:
        self.window = None  # It was centred on the mean that is now replaced.
        super()._load_from_state_dict(*args, **kwargs)  # type: ignore[arg-type]
