"""The configs and command-line tools that mmdet and mmrotate ship."""

from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from .stack import explained


def shipped_path(package: str, name: str) -> Path:
    """A file of an OpenMMLab package's repository, such as ``tools/train.py``, whether it is a wheel or a checkout.

    mmengine's own look-up needs ``pkg_resources``, and a distribution with the same name as the package.
    """
    with explained():
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    folder = Path(spec.origin).parent
    return (folder / ".mim" if (folder / ".mim").is_dir() else folder.parent) / name


def run_tool(name: str) -> None:
    """Run mmdet's ``tools/<name>.py`` on ``sys.argv``.

    It does not become ``__main__``: spawned loader workers import that module, and need it to import this package.
    """
    tool = ModuleType(f"mmdet_tools_{name}")
    with explained():
        SourceFileLoader(tool.__name__, str(shipped_path("mmdet", f"tools/{name}.py"))).exec_module(tool)
    tool.main()
