"""Loaded as ``mmcv._ext`` where mmcv has no compiled operators."""

from collections.abc import Callable
from typing import Any, NoReturn

STAND_IN = True


def get_compiler_version() -> str:
    return "none (mmdet_rs stands in for mmcv's operators)"


def get_compiling_cuda_version() -> str:
    return "none"


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"mmcv's operator {name} needs compiled mmcv, and this is mmcv-lite")

    return missing
