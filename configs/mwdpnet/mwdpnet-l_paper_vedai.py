# The paper's set 3: nine classes of VEDAI. We take its shuttle to be a pickup, and its cargo truck a van.
_base_ = ["./_base_/paper.py"]

names = ["boat", "car", "camping car", "plane", "pickup", "tractor", "truck", "van", "other"]
classes = dict(zip(names, names))
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="data/vedai", size=1024, class_map=classes)
)
