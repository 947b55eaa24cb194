# mmrotate's Rotated RetinaNet, with its data and schedule, and NGWD as the box loss.
# In mmrotate's scope, names in mmdet's registries need the prefix "mmdet.".
_base_ = [
    __import__("mmdet_rs").config_path("mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py")
]

custom_imports = dict(imports=["mmdet_rs"])
loss = dict(_delete_=True, type="mmdet.NGWDLoss", scale="relative", constant=0.5, ciou_weight=0.5, loss_weight=2.0)
model = dict(bbox_head=dict(reg_decoded_bbox=True, loss_bbox=loss))
