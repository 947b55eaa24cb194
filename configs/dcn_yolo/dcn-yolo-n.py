_base_ = ["../_base_/recipe.py"]

model = dict(
    type="RSDetector",
    data_preprocessor=dict(type="RSDataPreprocessor", mean=114, std=64),
    backbone=dict(type="DELANNet", arch="n", deformable_stages=(2, 3), deformable_downsampling=False, act="ReLU"),
    neck=dict(
        type="SPAN",
        in_channels=[32, 64, 128, 192],
        widths=[32, 64, 96, 128],
        out_channels=[32, 64, 96, 128],
        depth=2,
        deformable_levels=(),
        light=True,
        thin_finest=True,
        act="ReLU",
    ),
    bbox_head=dict(
        type="DCNYOLOHead",
        num_classes=15,
        in_channels=[32, 64, 96, 128],
        prior_generator=dict(type="KMeansAnchorGenerator", strides=[4, 8, 16, 32], num_anchors=1),
        delta_stds=(0.25, 0.5),
        objective=dict(
            type="AlignedObjective",
            assigner=dict(topk=10, alpha=0.5, beta=6.0, ngwd_weight=0.3),
            loss_bbox=dict(type="NGWDLoss", scale="relative", constant=0.5, ciou_weight=0.7, loss_weight=5.0),
        ),
    ),
    test_cfg=dict(score_thr=0.001, iou_threshold=0.6),
)
