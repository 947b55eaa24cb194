"""Everything that depends on the OpenMMLab version."""

from .rotate import rotated_boxes

__all__ = ["rotated_boxes"]
