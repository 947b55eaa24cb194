_base_ = ["../_base_/recipe.py"]

model = dict(
    type="RSDetector",
    data_preprocessor=dict(type="RSDataPreprocessor", mean=114, std=64),
    backbone=dict(type="SDarknet53", stem_channels=0, widths=(16, 32, 96, 192, 256), depths=(0, 1, 2, 3, 2)),
    neck=dict(
        type="MwdpNeck",
        in_channels=[32, 96, 192, 256],
        out_channels=48,
        fusion=dict(mid_channels=16, reduction=4),
        dp=dict(components=16, samples=256),
        cagm=dict(reduction=4),
    ),
    bbox_head=dict(
        type="MwdpHead",
        num_classes=15,
        in_channels=48,
        feat_channels=48,
        stacked_convs=1,
        shared_tower=True,
        pred_kernel_size=1,
        num_groups=6,
        delta_stds=(0.25, 0.5),
        objective=dict(
            type="AlignedObjective",
            assigner=dict(topk=10, alpha=0.5, beta=6.0, ngwd_weight=0.3),
            loss_bbox=dict(type="NGWDLoss", scale="relative", constant=0.5, ciou_weight=0.7, loss_weight=5.0),
        ),
    ),
    test_cfg=dict(score_thr=0.001, iou_threshold=0.6),
)
