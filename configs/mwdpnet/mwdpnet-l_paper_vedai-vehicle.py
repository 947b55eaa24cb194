# The paper's set 2: VEDAI's cars, campers and trucks as one class. It also uses size=512.
_base_ = ["./_base_/paper.py"]

classes = dict.fromkeys(["car", "camping car", "truck", "pickup"], "vehicle")
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="data/vedai", size=1024, class_map=classes)
)
model = dict(bbox_head=dict(num_classes=1))
