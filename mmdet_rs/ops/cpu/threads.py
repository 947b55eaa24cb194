"""Runs kernels on torch's own threads.

A second pool, whether Numba's or Python's, would compete with torch's OpenMP workers, which spin for some
milliseconds after every operator. Numba's would also abort in a forked loader worker.
"""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from .job import Job, NormJob, TileJob

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PLAIN = frozenset([int, bool, float, type(None)])  # the rest are tensors, for which isinstance is slow


@cache
def _openmp() -> ctypes.CDLL | None:
    """The OpenMP runtime that torch is linked to. On Linux, GNU's, LLVM's and Intel's all have ``GOMP_parallel``."""
    runtime = ctypes.CDLL(torch._C.__file__)
    if not hasattr(runtime, "GOMP_parallel"):
        return None
    runtime.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    return runtime


@cache
def _prepare(kernel: str, job: type, kinds: tuple[Any, ...]) -> tuple[Any, struct.Struct]:
    from . import machine_code  # the package is to import with torch alone

    layout = struct.Struct("".join("d" if kind is float else "q" for kind in kinds))
    return _Kernel(machine_code.address(kernel, job, kinds)), layout


def run(kernel: str, job: Job | NormJob | TileJob) -> None:
    """Have each of torch's threads call the kernel ``module.function`` on ``job``, and wait for them."""
    job = job._replace(counters=torch.zeros(2, dtype=torch.int64, device="cpu"))
    fields: tuple[Any, ...] = job
    kinds = tuple([type(word) if type(word) in _PLAIN else word.dtype for word in fields])
    threads, (call, layout) = torch.get_num_threads(), _prepare(kernel, type(job), kinds)  # type: ignore[arg-type]
    words = layout.pack(*[word or 0 if type(word) in _PLAIN else word.data_ptr() for word in fields])
    if runtime := _openmp():
        # Importing conda's OpenCV lets OpenMP shrink its teams on a busy machine. oneDNN, which multiplies next,
        # would then wait for ever for the missing threads.
        runtime.omp_set_dynamic(0)
    if threads == 1 or job.tasks == 1:
        call(words)
    elif runtime:
        runtime.GOMP_parallel(call, words, threads, 0)  # a smaller team would make OpenMP end the other threads
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(call, [words] * threads))
