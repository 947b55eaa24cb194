"""mmdet's command-line tools, as its package ships them."""

from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .stack import explained


def mmdet_path(name: str) -> Path:
    """A file or folder of mmdet's repository, such as ``tools/train.py``, whether mmdet is a wheel or a checkout."""
    with explained():
        package = Path(import_module("mmdet").__path__[0])
    shipped = package / ".mim" / name
    return shipped if shipped.exists() else package.parent / name


def run_tool(name: str) -> None:
    """Run ``tools/<name>.py`` on ``sys.argv``.

    It does not become ``__main__``: spawned loader workers import that module, and need it to import this package.
    """
    tool = ModuleType(f"mmdet_tools_{name}")
    with explained():
        SourceFileLoader(tool.__name__, str(mmdet_path(f"tools/{name}.py"))).exec_module(tool)
    tool.main()
