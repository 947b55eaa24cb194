"""mmrotate, which is optional."""

from functools import cache
from typing import Any


@cache
def rotated_boxes() -> Any:
    """mmrotate's ``RotatedBoxes`` class, or None where mmrotate is absent or refuses the installed mmdet."""
    try:
        from mmrotate.structures import RotatedBoxes
    except (ImportError, AssertionError):  # mmrotate 1.0.0rc1 asserts that mmdet is older than 3.2
        return None
    if not hasattr(RotatedBoxes, "tolist"):  # mmdet's DetInferencer calls it on predictions.
        RotatedBoxes.tolist = lambda boxes: boxes.tensor.tolist()
    return RotatedBoxes
