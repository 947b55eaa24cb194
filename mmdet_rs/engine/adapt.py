"""Fitting a config to its training data."""

from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from mmengine.config import Config

from ..common.errors import UserError
from .card import Card

LOADERS = "train_dataloader", "val_dataloader", "test_dataloader"
FITTED = "classes", "scaling", "resolution", "largest"  # The options of a data set that follow from its data.


def our_datasets(config: Config) -> dict[str, Any]:
    """The config of each loader's data set, where that is an ``RSDataset``."""
    datasets = {name: (config.get(name) or {}).get("dataset", {}) for name in LOADERS}
    return {name: dataset for name, dataset in datasets.items() if dataset.get("type") == "RSDataset"}


def adapt(config: Config) -> None:
    """Read the training data, and write its classes, bands, scaling and resolution wherever the config needs them.

    They also go to ``config.card``. The training set's ``size``, ``resize`` and ``oriented`` hold for the others.
    """
    datasets = our_datasets(config)
    if "train_dataloader" not in datasets:
        return
    data = DATASETS.build({**datasets["train_dataloader"], "pipeline": []})
    sizes = data.object_sizes()
    if not len(sizes):
        raise UserError(f"{data.data_root}: has no labelled objects to train on; check it with `mmdet-rs inspect`")
    if data.oriented and not data.labels.oriented:
        raise UserError(
            f"{data.data_root}: all its boxes are horizontal, so there is no angle to learn; drop --oriented"
        )
    if not data.size:  # A stock pipeline sets the scale, and only mmdet's tools can repeat it.
        shared = {"classes": data.classes, "bands": data.bands, "scaling": vars(data.scaling)}
    else:
        bands, largest = tuple(data.bands) if data.bands else None, float(np.ceil(sizes.max()))
        card = Card(
            data.classes, data.size, data.resize, data.oriented, data.scaling, bands, data.resolution, None, largest
        )
        config.card = card.to_dict()
        shared = {key: value for key, value in card.to_dict().items() if key != "score"}
    for dataset in datasets.values():
        dataset.update(shared)
        for step in dataset.get("pipeline", ()):
            if step["type"] == "MatchTraining":
                step.update({key: shared.get(key) for key in ("size", "resize", "bands", "scaling", "resolution")})
    if "val_dataloader" in datasets:  # Its faults are better found before training than after the first epochs.
        DATASETS.build({**datasets["val_dataloader"], "pipeline": []})
    _fit_model(config.model, len(data.classes), len(data.scaling.low), data.oriented)


def _fit_model(model: Any, classes: int, bands: int, oriented: bool) -> None:
    _set_everywhere(model, "num_classes", classes)
    head = model.get("bbox_head") or {}
    if head.get("type") in ("DCNYOLOHead", "MwdpHead"):
        head["oriented"] = oriented
    if bands != model.get("backbone", {}).get("in_channels", 3):
        model.backbone.in_channels = bands
    preprocessor = model.get("data_preprocessor") or {}
    if any(np.size(preprocessor.get(key, 0)) not in (1, bands) for key in ("mean", "std")) or (
        bands != 3 and preprocessor.get("type") == "DetDataPreprocessor"
    ):
        means = {key: float(np.mean(preprocessor[key])) for key in ("mean", "std") if preprocessor.get(key)}
        model.data_preprocessor = {"type": "RSDataPreprocessor", **means}


def _set_everywhere(value: Any, key: str, new: int) -> None:
    if isinstance(value, dict):
        if key in value:
            value[key] = new
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _set_everywhere(item, key, new)
