# MwdpNet as published, as far as the paper describes it; docs/mwdpnet.md says where it does not.
model = dict(
    type="RSDetector",
    data_preprocessor=dict(type="RSDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
    backbone=dict(type="SDarknet53"),
    neck=dict(type="MwdpNeck", in_channels=[128, 256, 512, 1024], out_channels=256, fusion=True, dp=True, cagm=True),
    bbox_head=dict(type="MwdpHead", num_classes=9, in_channels=256, objective=dict(type="ATSSObjective")),
    test_cfg=dict(iou_threshold=0.6),
)
