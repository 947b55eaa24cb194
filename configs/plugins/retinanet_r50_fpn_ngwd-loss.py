_base_ = ["./_base_/retinanet.py"]

loss = dict(_delete_=True, type="NGWDLoss", scale="fitted", loss_weight=2.0)
model = dict(bbox_head=dict(reg_decoded_bbox=True, loss_bbox=loss))
