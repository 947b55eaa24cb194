"""Small-object detection in aerial and satellite images, as an OpenMMLab plugin.

Importing this package makes its components known to mmdet's registries. It imports torch only if
mmengine is already loaded, so that the command line and the label tools start at once.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .compat.imports import attach

if TYPE_CHECKING:
    from .apis.detector import Detector

__version__ = "0.1.0"
__all__ = ["Detector", "config_path"]


def config_path(name: str) -> str:
    """The absolute path of a shipped config, such as ``dcn_yolo/dcn-yolo-n.py``, for use in ``_base_``.

    ``mmdet::`` or ``mmrotate::`` before the name gives one of that package's configs.
    """
    if "::" in name:
        from .compat.tools import shipped_path

        owner, _, name = name.partition("::")
        return str(shipped_path(owner, f"configs/{name}"))
    package = Path(__file__).resolve().parent
    installed = package / "configs"
    return str((installed if installed.is_dir() else package.parent / "configs") / name)


def __getattr__(name: str) -> Any:
    if name == "Detector":
        from .compat.stack import explained

        with explained():
            return import_module("mmdet_rs.apis.detector").Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


attach("mmdet_rs.components")
