# The default recipe, for short runs on small data sets.
_base_ = ["./runtime.py", "./data.py"]

train_dataloader = dict(dataset=dict(min_length=128))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=60, val_interval=10)
optim_wrapper = dict(
    type="AutoPrecisionOptimWrapper",
    constructor="GroupedOptimWrapperConstructor",
    optimizer=dict(type="MuonAdamW", lr=0.004, momentum=0.9, weight_decay=0.05),
    clip_grad=dict(max_norm=10, foreach=True),
)
default_hooks = dict(
    schedule=dict(type="ScheduleHook", shape="linear", final=0.02, warmup_share=0.03, warmup_iters=20),
    average=dict(type="WeightAverageHook", span=0.03),
)
