"""What the detector needs of a network, and the choice between PyTorch and onnxruntime."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...engine.card import Card

# Boxes (n, 4) or (n, 5) in the input's pixels, scores (n,) and labels (n,), after suppression.
Boxes = tuple[np.ndarray, np.ndarray, np.ndarray]


class Network:
    """Finds boxes in images of one shape.

    Attributes:
        card: How it was trained.
        multiple: Images are padded at right and bottom to a multiple of this.
        batch_pixels: How many pixels make a good batch.
        whole_up_to: Images with no side longer than this are never cut into windows.
    """

    card: Card
    multiple = 32
    batch_pixels = 2**19
    whole_up_to = 0

    def detect(self, images: np.ndarray, score: float) -> list[Boxes]:
        """The boxes that score over ``score`` in each of NHWC uint8 images, whose bands are in file order."""
        raise NotImplementedError

    def activation(self, image: np.ndarray, level: int) -> np.ndarray:
        """The mean absolute value over the channels of one of the neck's maps, enlarged to an HWC image's size."""
        raise UserError("an exported model shows no feature maps; give the .pth file")

    def workers(self) -> tuple[int, Callable[[], None] | None]:
        """How many threads should run batches side by side, and what each must call first."""
        return 1, None


def open_network(
    weights: str | Path, config: str | Path | None = None, device: str | None = None, fp32: bool = False
) -> Network:
    """Load a checkpoint, or an ONNX file, which needs neither torch nor mmdet."""
    if not Path(weights).is_file():
        raise UserError(f"{weights}: no such file; give weights such as best.pth from a run folder, or an .onnx file")
    if Path(weights).suffix.lower() == ".onnx":
        from .onnx_network import OnnxNetwork

        return OnnxNetwork(weights, device)
    from .torch_network import load_network

    return load_network(weights, config, device, fp32)


def stamp(path: str | Path | None) -> tuple[str, int, int] | None:
    """What tells one state of a file from another."""
    if path is None or not os.path.exists(path):
        return None
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns
