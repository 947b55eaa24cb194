# The training set's classes, bands, scaling, size, resize and oriented are copied to the others when a run starts.
train_pipeline = [
    dict(type="PackedMosaic"),
    dict(type="RandomColour", hue=0.015, saturation=0.4, value=0.3),
    dict(type="PackMosaic"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="MatchTraining"),
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "scene", "scene_index", "window"),
    ),
]
train_dataloader = dict(
    batch_size=8,
    num_workers=None,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="RSDataset", data_root="data", split="train", size=640, pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=None,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="RSDataset", data_root="data", split="val", test_mode=True, pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="RSMetric")
test_evaluator = val_evaluator
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
