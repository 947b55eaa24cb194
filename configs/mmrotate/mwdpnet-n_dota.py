_base_ = ["./_base_/dota.py"]

import mmengine

import mmdet_rs

model = mmengine.Config.fromfile(mmdet_rs.config_path("mwdpnet/mwdpnet-n.py")).model
model.bbox_head.update(num_classes=15, oriented=True)
