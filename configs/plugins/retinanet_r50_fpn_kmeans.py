# The base's AnchorFitHook fits the anchors before training.
_base_ = ["./_base_/retinanet.py"]

anchors = dict(_delete_=True, type="KMeansAnchorGenerator", strides=[8, 16, 32, 64, 128], num_anchors=3)
model = dict(bbox_head=dict(anchor_generator=anchors))
