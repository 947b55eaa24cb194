_base_ = ["./_base_/retinanet.py"]

model = dict(backbone=dict(_delete_=True, type="DELANNet", arch="l"), neck=dict(in_channels=[256, 512, 1024, 1024]))
