_base_ = ["./_base_/retinanet.py"]

model = dict(
    backbone=dict(out_indices=(1, 2, 3)),
    neck=dict(_delete_=True, type="SPAN", in_channels=[512, 1024, 2048], out_channels=256, num_outs=5),
)
