# A list of necks runs in order.
_base_ = ["./_base_/retinanet.py"]

model = dict(
    neck=[
        dict(type="WeightedFusion", in_channels=[256, 512, 1024, 2048], out_channels=256),
        dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
        dict(type="DPModule", in_channels=256, num_levels=5),
    ],
    bbox_head=dict(anchor_generator=dict(strides=[4, 8, 16, 32, 64])),
)
