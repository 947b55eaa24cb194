_base_ = ["./yolov7-l_dota.py"]

model = dict(bbox_head=dict(objective=dict(loss_bbox=dict(ciou_weight=0.0))))
