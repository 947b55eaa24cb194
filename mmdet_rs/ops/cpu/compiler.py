"""Compiles a kernel to LLVM's intermediate form. Only this module and the kernels' own need Numba."""

from importlib import import_module
from typing import Any

import torch
from numba import cfunc, types

from .lanes import OPTIONS

WORDS = {
    int: types.int64,
    bool: types.int64,
    float: types.float64,
    type(None): types.CPointer(types.int8),
    torch.int64: types.CPointer(types.int64),
    torch.bfloat16: types.CPointer(types.int16),
    torch.float32: types.CPointer(types.float32),
    torch.float64: types.CPointer(types.float64),
}


def translate(kernel: str, job: type, kinds: tuple[Any, ...], symbol: str) -> str:
    """The kernel as a C function, called ``symbol``, of a job's address. It uses nothing of Python or Numba."""
    module, name = kernel.split(".")
    signature = types.void(types.CPointer(types.NamedTuple([WORDS[kind] for kind in kinds], job)))
    function = cfunc(signature, **OPTIONS)(getattr(import_module(f"{__package__}.{module}"), name))
    return function.inspect_llvm().replace(function.native_name, symbol)
