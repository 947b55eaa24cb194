"""Numba compilation, cached on disk wherever that is possible."""

from collections.abc import Callable
from typing import Any

from numba import njit


def jit(cache: bool = True, compiler: Callable[..., Any] = njit, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit``, which caches beside the source or else in the user's cache folder.

    Numba raises on import if it can write to neither, as in a read-only container. This compiles afresh instead.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return compiler(cache=cache, **options)(function)
        except RuntimeError:
            return compiler(**options)(function)

    return decorate
