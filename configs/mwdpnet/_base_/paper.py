# The paper's training. Each data setting adds its folder, classes and input size.
_base_ = ["../../_base_/runtime.py", "../../_base_/data.py", "./model.py"]

model = dict(test_cfg=dict(score_thr=0.05, nms_pre=8000, max_per_img=1000))
sync_bn = "torch"

train_pipeline = [dict(type="YOLOv7Mosaic", mosaic=False, flip=(0.5, 0.5)), dict(type="PackMosaic")]
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(split_ratios=(0.7, 0.1, 0.2), resize=True, pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(split_ratios=(0.7, 0.1, 0.2)))
test_dataloader = dict(dataset=dict(split="test", split_ratios=(0.7, 0.1, 0.2)))
val_evaluator = test_evaluator = dict(protocol="coco", all_points=True, classwise=True)

train_cfg = dict(type="IterBasedTrainLoop", max_iters=40000, val_interval=5000)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.001, momentum=0.99, weight_decay=0.0005),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="ConstantLR", factor=0.001, end=301, by_epoch=False),  # It restores the rate one step before its end.
    dict(type="MultiStepLR", milestones=[10000, 20000, 30000], gamma=0.1, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(best="AP50"), logger=dict(log_metric_by_epoch=False))
log_processor = dict(by_epoch=False)
