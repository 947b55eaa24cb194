# This package's recipe on mmrotate's DOTADataset, DOTAMetric and visualizer.
_base_ = ["../../_base_/recipe.py"]

import mmengine

import mmdet_rs

dota = mmengine.Config.fromfile(mmdet_rs.config_path("mmrotate::_base_/datasets/dota.py"))
train_dataloader = dict(dataset=dict(dota.train_dataloader.dataset, _delete_=True, _scope_="mmrotate"))
val_dataloader = test_dataloader = dict(dataset=dict(dota.val_dataloader.dataset, _delete_=True, _scope_="mmrotate"))
val_evaluator = test_evaluator = dict(type="mmrotate.DOTAMetric")
visualizer = dict(type="mmrotate.RotLocalVisualizer")
del dota
