# RoIAlign needs compiled mmcv.
_base_ = ["./_base_/faster-rcnn.py"]

head = dict(reg_decoded_bbox=True, loss_bbox=dict(_delete_=True, type="NGWDLoss", scale="fitted", loss_weight=2.0))
model = dict(rpn_head=head, roi_head=dict(bbox_head=head))
