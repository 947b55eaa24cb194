"""The named models, and how a name or path becomes a config."""

from pathlib import Path

from .. import config_path
from ..common.errors import UserError

MODELS = {
    "dcn-yolo-n": "dcn_yolo",
    "dcn-yolo-s": "dcn_yolo",
    "dcn-yolo-l": "dcn_yolo",
    "mwdpnet-n": "mwdpnet",
    "mwdpnet-l": "mwdpnet",
}


def config_file(model: str | Path) -> Path:
    """The config of a named model, or ``model`` itself if it is a file."""
    name = str(model).lower()
    if name in MODELS:
        return Path(config_path(f"{MODELS[name]}/{name}.py"))
    if name.endswith((".pth", ".onnx")):
        raise UserError(f"{model}: is weights, not a model; name the model, and give these with --weights")
    if not Path(model).is_file():
        raise UserError(f"{model}: is no model and no config file; choose from {', '.join(MODELS)}")
    return Path(model)
