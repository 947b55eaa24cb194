"""Weights files: written whole, and read without running anything that they hold."""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmdet import registry
from mmengine.config import Config, ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from torch import nn

from .. import models  # noqa: F401  (registers the components that weights name)
from ..common.errors import UserError
from ..common.files import atomic
from .card import Card
from .config_text import plain
from .unpickling import load_tensors

FORMAT = 1
# Values of `type` that name no registered class. mmcv passes an NMS's to eval().
_PLAIN_TYPES = {"nms", "soft_nms", "nms_rotated", "Constant", "Xavier", "Normal", "TruncNormal", "Uniform", "Kaiming"}
_SCOPES = "mmdet", "mmrotate", "mmengine"


def write_checkpoint(checkpoint: dict, path: Path) -> None:
    # Through memory, since torch reports a full disk as an unexplained RuntimeError.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read_checkpoint(path: str | Path) -> dict:
    """A checkpoint's contents, on the CPU, with its tensors under ``state_dict``."""
    if not Path(path).is_file():
        raise UserError(f"{path}: no such weights file; give a run's best.pth")
    try:
        checkpoint = load_tensors(path)
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OSError,
    ) as error:
        raise UserError(f"{path}: is cut short or is not a weights file; give a run's best.pth") from error
    if isinstance(checkpoint, dict) and "state_dict" not in checkpoint:
        checkpoint = {"state_dict": checkpoint}
    state = checkpoint["state_dict"] if isinstance(checkpoint, dict) else None
    if not (isinstance(state, dict) and state and all(isinstance(value, torch.Tensor) for value in state.values())):
        raise UserError(f"{path}: holds no weights of an mmdet detector; give a run's best.pth")
    if not isinstance(checkpoint.setdefault("meta", {}), dict):
        checkpoint["meta"] = {}
    ours = checkpoint["meta"].get("mmdet_rs", {"format": FORMAT})
    version = ours.get("format") if isinstance(ours, dict) else None
    if version != FORMAT:
        raise UserError(f"{path}: has weights format {version}, and this mmdet_rs reads up to {FORMAT}; upgrade it")
    return checkpoint


@dataclass(frozen=True)
class Weights:
    """A trained detector, not yet built. ``card`` is None for one that was not trained on an ``RSDataset``."""

    path: str
    config: dict
    card: Card | None
    state_dict: dict
    meta: dict

    def build(self, device: torch.device | str = "cpu") -> nn.Module:
        """The detector, unfolded and in evaluation mode."""
        with DefaultScope.overwrite_default_scope(self.config.get("default_scope") or "mmdet"):
            try:
                model = registry.MODELS.build(ConfigDict(_untrained(self.config["model"])))
            except (ValueError, TypeError, LookupError, AssertionError) as error:
                raise UserError(f"{self.path}: its model cannot be built: {str(error).splitlines()[0]}") from error
        try:
            missing = model.load_state_dict(self.state_dict, strict=False).missing_keys
        except RuntimeError as error:
            missing = re.findall(r"size mismatch for (\S+):", str(error)) or ["its tensors"]
        if missing:
            raise UserError(f"{self.path}: does not fit its config, starting at {missing[0]}; give the config it had")
        return revert_sync_batchnorm(model).to(device).eval()


def load_weights(path: str | Path, config: str | Path | Config | None = None) -> Weights:
    """Read a weights file. One from another mmdet detector needs its ``config``, which is a program and is run."""
    checkpoint = read_checkpoint(path)
    meta = checkpoint["meta"]
    if config is not None:
        values = plain(config if isinstance(config, Config) else read_config(config))
    elif "mmdet_rs" in meta:
        values = meta["mmdet_rs"].get("config")
        if not (isinstance(values, dict) and isinstance(values.get("model"), dict)):
            raise UserError(f"{path}: holds no model config; give one with --config")
        _check_names({"_scope_": values.get("default_scope") or "mmdet", "model": _untrained(values["model"])}, path)
    else:
        raise UserError(f"{path}: was not written by mmdet_rs, so its config is not trusted; give it with --config")
    try:
        card = meta.get("mmdet_rs", {}).get("card") or values.get("card")
        card = Card.from_dict(card) if card else None
    except (TypeError, LookupError) as error:
        raise UserError(f"{path}: its description of the training data is damaged; give an intact copy") from error
    state = OrderedDict((name.removeprefix("module."), value) for name, value in checkpoint["state_dict"].items())
    state._metadata = getattr(checkpoint["state_dict"], "_metadata", {})  # type: ignore[attr-defined]
    return Weights(str(path), values, card, state, meta)


def read_config(path: str | Path) -> Config:
    """Run a config file."""
    if not Path(path).is_file():
        raise UserError(f"{path}: no such config file; check the path")
    try:
        return Config.fromfile(str(path))
    except Exception as error:  # A config is a program, and may raise anything.
        cause = (str(error).splitlines() or [""])[0]
        raise UserError(f"{path}: is not a usable config ({type(error).__name__}: {cause}); mend it") from error


def _untrained(value: Any) -> Any:
    """A model's config without the pretrained weights that it started from, which would be downloaded."""
    if isinstance(value, dict):
        kept = {key: _untrained(item) for key, item in value.items() if key != "init_cfg"}
        if value.get("type") == "TimmBackbone":
            kept.update(pretrained=False)
        elif kept.get("pretrained"):
            kept["pretrained"] = False if kept["pretrained"] is True else None
        return kept
    return type(value)(_untrained(item) for item in value) if isinstance(value, list | tuple) else value


def _check_names(value: Any, path: str | Path) -> None:
    """Refuse a config that names anything but registered components: mmengine would import and call it."""
    if isinstance(value, dict):
        if value.get("_scope_", "mmdet") not in _SCOPES or ("type" in value and not _is_component(value["type"])):
            name = value.get("type", value.get("_scope_"))
            raise UserError(f"{path}: its config names {name!r}, which is not a known component; give it with --config")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_names(item, path)


def _is_component(name: object) -> bool:
    if not isinstance(name, str):
        return False
    scope, _, name = name.rpartition(".")
    if scope not in ("", *_SCOPES) or not name.isidentifier():
        return False
    roots = registry.MODELS.parent, registry.TASK_UTILS.parent
    registries = [*roots, *(child for root in roots for child in root.children.values())]
    found = [group.module_dict[name] for group in registries if name in group.module_dict]
    # Trackers pass their options to eval(); language models and mmdet's timm wrapper fetch what theirs name.
    risky = any(re.search(r"track|\.mot\.|language_models|backbones\.timm_backbone", item.__module__) for item in found)
    return name in _PLAIN_TYPES or (bool(found) and not risky)
