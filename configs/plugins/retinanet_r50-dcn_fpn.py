_base_ = ["./_base_/retinanet.py"]

model = dict(backbone=dict(dcn=dict(type="FastDCNv2", deform_groups=1), stage_with_dcn=(False, True, True, True)))
