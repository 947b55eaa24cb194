_base_ = ["./_base_/retinanet.py"]

model = dict(
    neck=dict(_delete_=True, type="MwdpNeck", in_channels=[256, 512, 1024, 2048], out_channels=256),
    bbox_head=dict(anchor_generator=dict(strides=[4, 8, 16, 32])),
)
