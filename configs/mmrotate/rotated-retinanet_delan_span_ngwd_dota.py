_base_ = ["./_base_/rotated-retinanet.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmdet.DELANNet", arch="l", out_indices=(1, 2, 3)),
    neck=dict(_delete_=True, type="mmdet.SPAN", in_channels=[512, 1024, 1024], out_channels=256, num_outs=5),
)
