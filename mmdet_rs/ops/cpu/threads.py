"""Runs kernels on torch's own threads.

A second pool, whether Numba's or Python's, would compete with torch's OpenMP workers, which spin for some
milliseconds after every operator. Numba's would also abort in a forked loader worker.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _openmp() -> Callable[..., None] | None:
    """``GOMP_parallel`` of the OpenMP runtime that torch is linked to. GNU's, LLVM's and Intel's have it on Linux."""
    launch = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if launch is not None:
        launch.argtypes, launch.restype = [_Region, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return launch


def run(kernel: Callable[..., None], tasks: Sequence[tuple[Any, ...]]) -> None:
    """Call ``kernel``, which releases the GIL, once for each tuple of arguments, in any order."""
    waiting = iter(tasks)
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for task in waiting:
                kernel(*task)
        except BaseException as error:  # ctypes would swallow it, Ctrl-C included
            errors.append(error)

    threads = torch.get_num_threads()
    if threads > 1 and len(tasks) > 1:
        if launch := _openmp():
            launch(_Region(work), None, threads, 0)
        else:
            with ThreadPoolExecutor(threads) as pool:
                pool.map(work, range(threads))
    if not errors:
        work()
    if errors:
        raise errors[0]
