_base_ = ["./_base_/retinanet.py"]

model = dict(backbone=dict(_delete_=True, type="SDarknet53"), neck=dict(in_channels=[128, 256, 512, 1024]))
