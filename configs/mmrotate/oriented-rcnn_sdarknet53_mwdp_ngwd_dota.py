_base_ = ["./_base_/oriented-rcnn.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmdet.SDarknet53"),
    neck=dict(_delete_=True, type="mmdet.MwdpNeck", in_channels=[128, 256, 512, 1024], out_channels=256),
    rpn_head=dict(anchor_generator=dict(strides=[4, 8, 16, 32])),
)
