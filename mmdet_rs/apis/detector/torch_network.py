"""Our own detectors in PyTorch: folded, channels-last, and in half precision where that is faster."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError
from ...engine.card import Card
from ...engine.precision import fast_dtype
from ...engine.weights import load_weights
from ...models import RSDetector, fold
from ...models.dense_heads.base import DenseHead
from .fused import can_fuse, fuse
from .network import Boxes, Network

# More than this would queue for the interpreter's lock.
_MOST_WORKERS = 4


class TorchNetwork(Network):
    """Runs an ``RSDetector`` straight from arrays, with none of mmdet's per-image records."""

    def __init__(self, model: Any, card: Card, fp32: bool) -> None:
        self.model: Any = fold(model)
        self.card = card
        self.device = next(model.parameters()).device
        self.dtype = torch.float32 if fp32 else fast_dtype(self.device)
        self.multiple = model.data_preprocessor.pad_size_divisor
        if self.device.type != "cpu":
            self.batch_pixels = 2**23
        elif can_fuse():
            fuse(model, self.dtype)

    @torch.inference_mode()
    def detect(self, images: np.ndarray, score: float) -> list[Boxes]:
        with self._precision():
            maps = self.model.bbox_head(self._features(images))
        found = self.model.bbox_head.detect(maps, score)
        return [(boxes.cpu().numpy(), scores.cpu().numpy(), labels.cpu().numpy()) for boxes, scores, labels in found]

    @torch.inference_mode()
    def activation(self, image: np.ndarray, level: int) -> np.ndarray:
        with self._precision():
            return mean_activation(self._features(image[None]), level, image.shape[:2])

    def workers(self) -> tuple[int, Callable[[], None] | None]:
        """Small layers keep cores busier with a batch each than with shares of one."""
        cores = torch.get_num_threads()
        if self.device.type != "cpu" or not torch.backends.openmp.is_available():
            return 1, None
        count = max(count for count in range(1, _MOST_WORKERS + 1) if cores % count == 0)

        def start() -> None:
            torch.get_num_threads()  # A thread takes up the default at its first call, which would undo the next line.
            torch.set_num_threads(cores // count)
            # That also set the default for threads yet to start. Only another thread can put it back harmlessly.
            other = Thread(target=torch.set_num_threads, args=(cores,))
            other.start()
            other.join()

        return count, start if count > 1 else None

    def _precision(self) -> torch.autocast:
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    def _features(self, images: np.ndarray) -> tuple[Tensor, ...]:
        batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        return self.model.extract_feat(self.model.data_preprocessor.normalize(batch))


def mean_activation(maps: Sequence[Tensor], level: int, shape: Sequence[int]) -> np.ndarray:
    """For one image's feature maps, a level's mean absolute value over its channels, enlarged to ``shape``."""
    if not 0 <= level < len(maps):
        raise UserError(f"--level {level} is out of range; give 0 (the finest) to {len(maps) - 1}")
    mean = maps[level].float().abs().mean(1, keepdim=True)
    return F.interpolate(mean, tuple(shape), mode="bilinear")[0, 0].cpu().numpy()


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
    if name is None or (name == "cuda" and gpus):
        return torch.device(f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}" if gpus else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()  # Devices such as "meta" exist but hold no values.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {name} is not available here ({gpus} GPUs); try --device cpu") from error
