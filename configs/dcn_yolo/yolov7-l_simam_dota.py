_base_ = ["./yolov7-l_dota.py"]

model = dict(neck=dict(simam=True))
