# The baseline. Each ablation is one change to it.
_base_ = ["../_base_/yolov7_recipe.py"]

model = dict(
    type="RSDetector",
    data_preprocessor=dict(type="RSDataPreprocessor", mean=0, std=255),
    backbone=dict(type="DELANNet", arch="l", deformable_stages=(), out_indices=(1, 2, 3)),
    neck=dict(type="SPAN", in_channels=[512, 1024, 1024], deformable_levels=(), simam=False),
    bbox_head=dict(
        type="DCNYOLOHead",
        num_classes=15,
        in_channels=[256, 512, 1024],
        prior_generator=dict(
            type="KMeansAnchorGenerator",
            strides=[8, 16, 32],
            base_sizes=[
                [(12, 16), (19, 36), (40, 28)],
                [(36, 75), (76, 55), (72, 146)],
                [(142, 110), (192, 243), (459, 401)],
            ],
            fit=False,
        ),
        objective=dict(type="YOLOv7Objective", loss_bbox=dict(type="NGWDLoss", constant=12.8, ciou_weight=1.0)),
    ),
    test_cfg=dict(score_thr=0.001, iou_threshold=0.65, nms_pre=30000, max_per_img=300),
)
