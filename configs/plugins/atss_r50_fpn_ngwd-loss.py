_base_ = ["./_base_/atss.py"]

model = dict(bbox_head=dict(loss_bbox=dict(_delete_=True, type="NGWDLoss", scale="fitted", loss_weight=2.0)))
