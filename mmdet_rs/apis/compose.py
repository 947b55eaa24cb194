"""From a model's name and a few options to an ordinary mmengine config."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .. import config_path
from ..common.console import say
from ..common.errors import UserError
from ..datasets.selection import load_all
from ..engine.adapt import FITTED, our_datasets
from ..engine.weights import read_config
from ..formats import summarise_problems
from ..models.backbones.timm_adapter import TimmBackbone
from ..raster import Raster
from .catalogue import config_file

# Hooks of stock configs that swap or steer a pipeline which ``RSDataset``'s replaces.
_PIPELINE_HOOKS = {"PipelineSwitchHook", "YOLOXModeSwitchHook", "MemoryProfilerHook"}


@dataclass(frozen=True)
class Options:
    """What ``train`` may change in a config. Whatever is left unset stays as the config has it.

    Attributes:
        data: A folder or label file. Without ``val`` or a published split, a fifth of it is held out.
        val: The validation data.
        size: The side of the network's input, in pixels.
        resize: Fit each whole image to ``size`` instead of reading windows at native resolution.
        oriented: Learn boxes with an angle.
        bands: Bands to use, counted from 1.
        weights: A run's weights to start from.
        backbone: The name of a pretrained timm backbone.
        backbone_file: That backbone's weights, where they cannot be downloaded.
        format, class_column, aoi: How to read the labels; see ``read_labels``.
        cfg_options: Any other config values, by dotted key. They are applied last.
    """

    data: str | Path
    val: str | Path | None = None
    size: int | None = None
    resize: bool = False
    oriented: bool = False
    epochs: int | None = None
    batch: int | None = None
    seed: int | None = None
    bands: Sequence[int] | None = None
    weights: str | Path | None = None
    backbone: str | None = None
    backbone_file: str | Path | None = None
    format: str | None = None
    class_column: str | None = None
    aoi: str | Path | None = None
    cfg_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, least in ("size", 64), ("epochs", 1), ("batch", 1), ("seed", 0):
            if getattr(self, name) is not None and getattr(self, name) < least:
                raise UserError(f"--{name} {getattr(self, name)}: is too small; give at least {least}")
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name in ("data", "val", "weights", "backbone_file", "aoi") and value is not None:
                if not Path(value).exists():
                    raise UserError(f"{value}: no such file or folder; check --{option.name.replace('_', '-')}")
                object.__setattr__(self, option.name, str(Path(value).absolute()))


def compose(model: str | Path, options: Options) -> Config:
    """The config that ``train`` runs. ``RSRunner`` then fits it to the data."""
    config = read_config(config_file(model))
    if config.get("runner_type") != "RSRunner" or "train_dataloader" not in our_datasets(config):
        _adopt(config)
    if config.pop("card", None):  # An earlier run's config, which is fitted to that run's data.
        for dataset in our_datasets(config).values():
            dataset.update(dict.fromkeys(FITTED))
    config.model_name = config.get("model_name") or Path(model).stem.lower()
    dataset = config.train_dataloader.dataset
    dataset.update({key: value for key in ("size", "resize", "oriented", "bands") if (value := getattr(options, key))})
    _point_at_data(config, options)
    if not options.size and str(model).lower() == config.model_name and not dataset.get("resize"):
        dataset.size = _enough(dataset)
    if options.backbone:
        _use_backbone(config, options.backbone, options.backbone_file)
    if options.weights:
        config.update(load_from=options.weights, fine_tune=True)
    if options.seed is not None:
        config.randomness = {**config.get("randomness", {}), "seed": options.seed}
    _set_length(config, options)
    return config


def continued(folder: Path, model: str | Path, options: Options) -> Config:
    """The config of the run in ``folder``. Its data may have moved, and its length and batch may change."""
    config = read_config(folder / "config.py")
    dataset = config.train_dataloader.dataset
    had = {key: dataset.get(key) for key in ("size", "resize", "oriented")} | {
        "bands": tuple(dataset.get("bands") or ())
    }
    asked = {key: getattr(options, key) for key in had} | {"bands": tuple(options.bands or ())}
    had["backbone"], asked["backbone"] = config.model.get("backbone", {}).get("name"), options.backbone
    if Path(model).resolve() != (folder / "config.py").resolve() and "model_name" in config:
        had["model"], asked["model"] = config.model_name, read_config(config_file(model)).get("model_name")
        asked["model"] = asked["model"] or Path(model).stem.lower()
    for key, value in asked.items():
        if value and value != had[key]:
            raise UserError(
                f"{folder}: was started with {key} {had[key]}, not {value}; repeat that, or use a new --out"
            )
    if options.val or options.data != dataset.data_root:
        _point_at_data(config, options)
    _set_length(config, options)
    return config


def _point_at_data(config: Config, options: Options) -> None:
    given = {key: value for key in ("format", "class_column", "aoi") if (value := getattr(options, key))}
    for name, dataset in our_datasets(config).items():
        separate = options.val is not None and options.val != options.data
        dataset.update(given, data_root=options.val if separate and name != "train_dataloader" else options.data)
        if name == "test_dataloader" and not separate:
            continue
        labels = load_all(dataset.data_root, {**dataset, "oriented": config.train_dataloader.dataset.get("oriented")})
        if name == "train_dataloader" or (separate and name == "val_dataloader"):
            for line in summarise_problems(labels.problems):
                say(line)
        # Separate data is used whole, unless it publishes the very split that it is wanted for among others.
        published = {scene.split for scene in labels.scenes if scene.labelled}
        wanted = "train" if name == "train_dataloader" else "val"
        if separate or (options.val and len(published) == 1):
            dataset.split = wanted if wanted in published and len(published) > 1 else None
            if dataset.split == "train":
                dataset.split_ratios = (1.0, 0.0, 0.0)
        elif dataset.get("split") is None:
            dataset.split = wanted


def _enough(dataset: Any) -> int:
    """The config's window, or a smaller one if that would hold every image."""
    side = 64
    for scene in load_all(dataset.data_root, dataset).scenes:
        if scene.path and side < dataset.size:
            with Raster(scene.path) as raster:
                side = max(side, -(-max(raster.width, raster.height) // 32) * 32)
    return min(side, dataset.size)


def _set_length(config: Config, options: Options) -> None:
    if options.batch:
        for name in our_datasets(config):
            config[name].batch_size = options.batch
    if options.epochs:
        loop = config.train_cfg
        by_epoch = "max_epochs" in loop
        length = loop.max_epochs if by_epoch else loop.max_iters
        schedulers = config.get("param_scheduler") or []
        for scheduler in [schedulers] if isinstance(schedulers, dict) else schedulers:
            if not by_epoch:
                scheduler.update(by_epoch=True, convert_to_iter_based=True)
            if scheduler.get("by_epoch", True):
                _stretch(
                    scheduler, options.epochs / length, not by_epoch or bool(scheduler.get("convert_to_iter_based"))
                )
        interval = loop.get("val_interval", 1) * options.epochs / length
        config.train_cfg = {
            "type": "EpochBasedTrainLoop",
            "max_epochs": options.epochs,
            "val_interval": max(round(interval), 1),
        }
        config.train_dataloader.sampler = {"type": "DefaultSampler", "shuffle": True}
        config.log_processor = {**config.get("log_processor", {}), "by_epoch": True}
    try:
        config.merge_from_dict(options.cfg_options)
    except (TypeError, LookupError) as error:
        raise UserError(f"--cfg-options: {str(error).splitlines()[0]}; see the keys in a run's config.py") from error


def _stretch(scheduler: dict, factor: float, fractional: bool) -> None:
    """Scale a schedule to another number of epochs. One that steps every iteration can start between epochs."""

    def scaled(value: float) -> float:
        return value * factor if fractional else round(value * factor)

    scheduler.update(
        {key: scaled(scheduler[key]) for key in ("begin", "end", "T_max", "step_size") if key in scheduler}
    )
    if "milestones" in scheduler:
        scheduler["milestones"] = [scaled(milestone) or 1 for milestone in scheduler["milestones"]]
    if "end" in scheduler and scheduler["end"] <= scheduler.get("begin", 0):
        scheduler["end"] = scheduler.get("begin", 0) + 1


def _adopt(config: Config) -> None:
    """Give any mmdet config our data path and run folder. Its model, optimiser and schedule stay."""
    runtime, data = (read_config(config_path(f"_base_/{name}.py")) for name in ("runtime", "data"))
    batch = (config.get("train_dataloader") or {}).get("batch_size")
    if not our_datasets(config):
        for key, value in data.items():
            config[key] = value
        config.train_dataloader.batch_size = batch or data.train_dataloader.batch_size
    if not all(config.get(key) for key in ("model", "optim_wrapper", "train_cfg")):
        raise UserError(f"{config.filename}: lacks model, optim_wrapper or train_cfg; give a complete training config")
    imports = config.get("custom_imports", {}).get("imports", [])
    config.custom_imports = {
        "imports": list({"mmdet_rs": 0, **dict.fromkeys([imports] if isinstance(imports, str) else imports)})
    }
    config.runner_type, config.default_scope = runtime.runner_type, config.get("default_scope", "mmdet")
    ours = {key: runtime.default_hooks[key] for key in ("checkpoint", "anchors")}
    config.default_hooks = {**config.get("default_hooks", {}), **ours}
    config.custom_hooks = [hook for hook in config.get("custom_hooks") or () if hook["type"] not in _PIPELINE_HOOKS]
    config.randomness = config.get("randomness", runtime.randomness)


def _use_backbone(config: Config, name: str, file: str | Path | None) -> None:
    backbone = TimmBackbone(name, pretrained=False)
    levels = len(config.model.get("neck", {}).get("in_channels", ()))
    if not 0 < levels <= len(backbone.out_channels):
        raise UserError(f"--backbone {name}: needs a model with a neck over at most four levels")
    config.model.backbone = {
        "type": "TimmBackbone",
        "name": name,
        "file": file,
        "out_indices": tuple(range(4 - levels, 4)),
    }
    config.model.neck.in_channels = backbone.out_channels[-levels:]
    config.model.data_preprocessor = {"type": "RSDataPreprocessor", "mean": backbone.mean, "std": backbone.std}
    if config.optim_wrapper.get("constructor") == "GroupedOptimWrapperConstructor":
        config.optim_wrapper.paramwise_cfg = {"backbone_lr_mult": 0.25}
