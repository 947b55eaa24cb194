_base_ = ["./_base_/retinanet.py"]

model = dict(backbone=dict(plugins=[dict(cfg=dict(type="CAGM"), position="after_conv2")]))
