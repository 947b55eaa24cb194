"""RSDataset and its transforms."""

from .mosaic import PackedMosaic, YOLOv7Mosaic
from .rs_dataset import RSDataset
from .transforms import MatchTraining, PackMosaic, RandomColour

__all__ = ["MatchTraining", "PackMosaic", "PackedMosaic", "RSDataset", "RandomColour", "YOLOv7Mosaic"]
