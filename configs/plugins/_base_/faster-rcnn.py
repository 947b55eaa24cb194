# mmdet's Faster R-CNN on this package's data and recipe, trained from scratch.
_base_ = ["../../_base_/recipe.py"]

import mmengine

import mmdet_rs

model = mmengine.Config.fromfile(mmdet_rs.config_path("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")).model
model.backbone.update(init_cfg=None, frozen_stages=-1, norm_eval=False)
