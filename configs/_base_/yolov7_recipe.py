# YOLOv7's training as DCN-YOLO's paper uses it, on DOTA tiles: see docs/data.md for the command that cuts them.
_base_ = ["./runtime.py", "./data.py"]

train_pipeline = [
    dict(type="YOLOv7Mosaic", nine=0.2, scale=(0.1, 2.0), translate=0.2, mixup=0.15),
    dict(type="RandomColour", hue=0.015, saturation=0.7, value=0.4),
    dict(type="PackMosaic"),
]
tiles = dict(data_root="data/dota-tiles", split_ratios=(0.7, 0.1, 0.2))
train_dataloader = dict(batch_size=32, dataset=dict(size=640, resize=True, pipeline=train_pipeline, **tiles))
val_dataloader = dict(dataset=tiles)
test_dataloader = dict(dataset=dict(split="test", **tiles))
val_evaluator = dict(protocol="coco")
test_evaluator = val_evaluator

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=150, val_interval=5)
optim_wrapper = dict(
    type="AutoPrecisionOptimWrapper",
    constructor="GroupedOptimWrapperConstructor",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.937, weight_decay=0.0005, nesterov=True, foreach=True),
)
default_hooks = dict(
    schedule=dict(
        type="ScheduleHook",
        shape="cosine",
        final=0.1,
        warmup_epochs=3,
        warmup_iters=1000,
        warmup_bias_lr=0.1,
        warmup_momentum=0.8,
        nominal_batch=64,
    ),
    average=dict(type="WeightAverageHook", decay=0.9999, ramp=2000),
)
