"""Non-maximum suppression by exact overlap, for every box form."""

import numpy as np

from . import overlap_kernels as kernels
from .overlap import BoxTree, tabulate


def nms(boxes: np.ndarray, scores: np.ndarray, iou_threshold: float, labels: np.ndarray | None = None) -> np.ndarray:
    """The indices of the boxes kept, by falling score; of equal scores the earlier box comes first.

    A box is dropped when its IoU with a kept box of the same label exceeds ``iou_threshold``. ``boxes`` is
    ``(n, 4)``, ``(n, 5)`` or ``(n, 4, 2)``.
    """
    count = len(boxes)
    if len(scores) != count:
        raise ValueError(f"there are {count} boxes but {len(scores)} scores")
    order = np.argsort(-np.asarray(scores, np.float64), kind="stable")
    if count < 2:
        return order
    tree = BoxTree(tabulate(boxes, labels))
    places = np.empty(count, np.int64)
    places[tree.rows] = np.arange(count)
    kept = np.empty(count, bool)
    kernels.suppress(places[order], float(iou_threshold), *tree.arguments(), np.ones(count, bool), kept)
    return order[kept]
