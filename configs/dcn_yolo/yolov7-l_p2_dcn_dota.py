_base_ = ["./yolov7-l_p2_dota.py"]

model = dict(backbone=dict(deformable_stages=(0, 1, 2, 3)))
