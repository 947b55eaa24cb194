_base_ = ["./yolov7-l_p2_dcn_dota.py"]

model = dict(
    neck=dict(deformable_levels=(0, 1, 2, 3), simam=True),
    bbox_head=dict(objective=dict(loss_bbox=dict(ciou_weight=0.0))),
)
