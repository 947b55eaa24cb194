_base_ = ["./_base_/oriented-rcnn.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmdet.DELANNet", arch="l"),
    neck=dict(_delete_=True, type="mmdet.SPAN", in_channels=[256, 512, 1024, 1024], out_channels=256, num_outs=5),
)
