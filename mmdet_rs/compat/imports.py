"""Hooks that act when OpenMMLab is imported, so that importing this package need not import it."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


class _OperatorFinder:
    """Offers a stand-in for mmcv's compiled operators. Last on ``sys.meta_path``, so real ones always win."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return spec_from_file_location(name, Path(__file__).with_name("mmcv_ext.py")) if name == "mmcv._ext" else None


class _VisionFinder:
    """Lets a torchvision whose operators do not load, such as PyPI's beside a CPU torch, import without them.

    timm, mmengine and mmrotate import it but call no operator. It allows for that everywhere but in this one module,
    which describes the operators to ``torch.compile``, and which becomes an empty one.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "torchvision._meta_registrations" and not import_module("torchvision.extension")._has_ops():
            return ModuleSpec(name, None, is_package=True)
        return None


class _RegistryFinder:
    """Has mmdet's registries import ``components`` at their first look-up, as they import mmdet's own.

    So does mmengine's registry of runners, which mmdet's train tool consults before any of those.
    """

    def __init__(self, components: str) -> None:
        self.components = components

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        hooked = name in ("mmdet.registry", "mmengine.registry.root") and find_spec("mmdet")
        spec = PathFinder.find_spec(name, path) if hooked else None
        if spec is None or spec.origin is None:
            return None
        components = self.components

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                for registry in vars(module).values():
                    if isinstance(registry, module.Registry) and (
                        registry.scope == "mmdet" or registry is module.RUNNERS
                    ):
                        registry._locations = [*registry._locations, components]

        spec.loader = Loader(name, spec.origin)
        return spec


def attach(components: str) -> None:
    """Make mmdet importable without compiled operators, and register the module ``components`` with it."""
    # conda-forge's OpenCV otherwise lets OpenMP shrink its teams, on which torch's convolutions wait for ever.
    os.environ.setdefault("OPENCV_FOR_OPENMP_DYNAMIC_DISABLE", "1")
    sys.meta_path.append(_OperatorFinder())
    sys.meta_path.insert(0, _VisionFinder())
    if "mmengine" in sys.modules and find_spec("mmdet"):
        import_module(components)
    else:
        sys.meta_path.insert(0, _RegistryFinder(components))
