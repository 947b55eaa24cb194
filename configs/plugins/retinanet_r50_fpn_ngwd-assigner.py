_base_ = ["./_base_/retinanet.py"]

model = dict(train_cfg=dict(assigner=dict(iou_calculator=dict(type="NGWDSimilarity"))))
