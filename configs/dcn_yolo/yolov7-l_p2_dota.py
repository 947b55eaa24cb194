_base_ = ["./yolov7-l_dota.py"]

anchors = [
    [(10, 11), (15, 24), (25, 13)],
    [(29, 28), (23, 63), (67, 24)],
    [(53, 31), (58, 118), (118, 58)],
    [(138, 219), (273, 118), (315, 308)],
]
model = dict(
    backbone=dict(out_indices=(0, 1, 2, 3)),
    neck=dict(in_channels=[256, 512, 1024, 1024]),
    bbox_head=dict(in_channels=[128, 256, 512, 1024], prior_generator=dict(strides=[4, 8, 16, 32], base_sizes=anchors)),
)
