# The paper's set 4: four classes of NWPU VHR-10. It does not state the input size.
_base_ = ["./_base_/paper.py"]

names = ["airplane", "ship", "storage tank", "vehicle"]
classes = dict(zip(names, names))
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="data/nwpu", size=1024, class_map=classes)
)
model = dict(bbox_head=dict(num_classes=4))
