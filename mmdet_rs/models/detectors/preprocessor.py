"""From 8-bit images with any number of bands to a padded, normalised batch."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from ...raster import FILL


@MODELS.register_module()
class RSDataPreprocessor(BaseDataPreprocessor):
    """Pads images at the right and bottom, stacks them channels-last and normalises them.

    Three-band images arrive as BGR, as everywhere in mmdet, and reach the network as RGB.

    Args:
        mean: Subtracted from all bands, or from each.
        std: Divides all bands, or each.
        pad_size_divisor: Sides are padded to a multiple of this.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: float | Sequence[float] = 0, std: float | Sequence[float] = 255, pad_size_divisor: int = 32
    ) -> None:
        super().__init__(non_blocking=True)
        self.pad_size_divisor = pad_size_divisor
        for name, values in ("mean", mean), ("std", std):
            # One value for all bands stays a scalar, which broadcasts several times as fast.
            tensor = torch.tensor(values, dtype=torch.float32)
            self.register_buffer(name, tensor.view(-1, 1, 1) if tensor.dim() else tensor, persistent=False)

    def normalize(self, images: Tensor) -> Tensor:
        """The network's input from ``(n, bands, rows, columns)`` values of 0–255, in the file's band order."""
        return images.to(torch.float32, copy=True).sub_(self.mean).div_(self.std)

    def forward(self, data: dict, training: bool = False) -> dict:
        images, samples = data["inputs"], self.cast_data(data.get("data_samples"))
        step, bands = self.pad_size_divisor, len(images[0])
        shape = tuple(-(-max(image.shape[axis] for image in images) // step) * step for axis in (1, 2))
        batch = images[0].new_full((len(images), *shape, bands), FILL, device=self.device).permute(0, 3, 1, 2)
        for slot, image in zip(batch, images):
            slot[:, : image.shape[1], : image.shape[2]].copy_(image, non_blocking=True)
        for sample in samples or ():
            sample.set_metainfo({"batch_input_shape": shape, "pad_shape": shape})
        return {"inputs": self.normalize(batch.flip(1) if bands == 3 else batch), "data_samples": samples}
