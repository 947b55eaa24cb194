"""Our own detectors in PyTorch: folded, channels-last, and in half precision where that is faster."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...common.errors import UserError
from ...engine.card import Card
from ...engine.precision import fast_dtype
from ...engine.weights import load_weights
from ...models import RSDetector, fold
from ...models.dense_heads.base import DenseHead
from .fused import can_fuse, fuse
from .network import Boxes, Network


class TorchNetwork(Network):
    """Runs an ``RSDetector`` straight from arrays, with none of mmdet's per-image records."""

    def __init__(self, model: Any, card: Card, fp32: bool) -> None:
        self.model, self.card = fold(model), card
        self.device = next(model.parameters()).device
        self.dtype = torch.float32 if fp32 else fast_dtype(self.device)
        self.multiple = model.data_preprocessor.pad_size_divisor
        if self.device.type != "cpu":
            self.batch_pixels = 2**23
        elif can_fuse():
            fuse(model, self.dtype)

    def detect(self, images: np.ndarray, score: float) -> list[Boxes]:
        with torch.inference_mode():
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                maps = self.model.bbox_head(self.features(images))
            found = self.model.bbox_head.detect(maps, score)
            return [(boxes.cpu().numpy(), scores.cpu().numpy(), labels.cpu().numpy()) for boxes, scores, labels in found]

    def features(self, images: np.ndarray) -> tuple[Tensor, ...]:
        """The neck's maps, finest first."""
        batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        return self.model.extract_feat(self.model.data_preprocessor.normalize(batch))


def is_ours(model: Any) -> bool:
    """Whether a detector has our preprocessor and one of our heads, whatever its backbone and neck."""
    ours = isinstance(model, RSDetector) and isinstance(model.bbox_head, DenseHead)
    return ours and hasattr(model.data_preprocessor, "normalize")


def load_network(path: str | Path, config: str | Path | None, device: str | None, fp32: bool) -> Network:
    weights = load_weights(path, config)
    model = weights.build(choose_device(device))
    if weights.card and is_ours(model):
        return TorchNetwork(model, weights.card, fp32)
    from .mmdet_network import MmdetNetwork

    return MmdetNetwork(model, weights, path)


def choose_device(name: str | None) -> torch.device:
    """The device named, or else a GPU if there is one. Under ``torchrun`` each process takes its own GPU."""
    gpus = torch.cuda.device_count()
    if name is None or name == "cuda" and gpus:
        return torch.device(f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}" if gpus else "cpu")
    try:
        return torch.zeros(1, device=name).cpu().new_zeros(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {name} is not available here ({gpus} GPUs); try --device cpu") from error
