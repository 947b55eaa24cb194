_base_ = ["./_base_/rotated-retinanet.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmdet.SDarknet53", out_indices=(1, 2, 3)),
    neck=dict(_delete_=True, type="mmdet.MwdpNeck", in_channels=[256, 512, 1024], out_channels=256),
    bbox_head=dict(anchor_generator=dict(strides=[8, 16, 32])),
)
