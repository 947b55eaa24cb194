# The paper's set 1: DOTA's small vehicles and planes. It also uses size=2000.
_base_ = ["./_base_/paper.py"]

classes = {"small-vehicle": "small-vehicle", "plane": "plane"}
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="data/dota", size=1000, class_map=classes)
)
model = dict(bbox_head=dict(num_classes=2))
val_evaluator = test_evaluator = dict(protocol="tiny")  # A car park exceeds COCO's 100 detections an image.
