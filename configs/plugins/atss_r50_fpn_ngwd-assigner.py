_base_ = ["./_base_/atss.py"]

model = dict(train_cfg=dict(assigner=dict(iou_calculator=dict(type="NGWDSimilarity"))))
