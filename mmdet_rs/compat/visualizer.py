"""The visualizer that mmdet's tools use for our runs."""

from typing import Any

import numpy as np
from mmdet.registry import VISUALIZERS
from mmdet.visualization import DetLocalVisualizer
from mmengine.structures import InstanceData

from .stack import explained


@VISUALIZERS.register_module()
class RSVisualizer(DetLocalVisualizer):
    """mmdet's visualizer, which hands oriented boxes to mmrotate's.

    A config cannot name mmrotate's own, since mmrotate's registries import only on the OneDL stack.
    """

    def _draw_instances(self, image: np.ndarray, instances: InstanceData, *args: Any, **options: Any) -> np.ndarray:
        if "bboxes" not in instances or instances.bboxes.shape[-1] == 4:
            return super()._draw_instances(image, instances, *args, **options)
        with explained():
            from mmrotate.visualization import RotLocalVisualizer
        return RotLocalVisualizer._draw_instances(self, image, instances, *args, **options)
