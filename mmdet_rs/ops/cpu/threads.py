"""Runs kernels on torch's own threads.

A second pool, whether Numba's or Python's, would compete with torch's OpenMP workers, which spin for some
milliseconds after every operator. Numba's would also abort in a forked loader worker.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _openmp() -> Callable[..., None] | None:
    """``GOMP_parallel`` of the OpenMP runtime that torch is linked to. GNU's, LLVM's and Intel's have it on Linux."""
    launch = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if launch is not None:
        launch.argtypes, launch.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return launch


def run(kernel: Any, job: Any, tasks: int) -> None:
    """Have each of torch's threads call the C function ``kernel`` with the address of ``job``, and wait for them."""
    threads, call = torch.get_num_threads(), _Kernel(kernel.address)
    if threads == 1 or tasks == 1:
        call(job)
    elif launch := _openmp():
        launch(call, job, threads, 0)  # a smaller team would make OpenMP end the other threads
    else:
        with ThreadPoolExecutor(tasks) as pool:
            list(pool.map(call, [job] * tasks))
