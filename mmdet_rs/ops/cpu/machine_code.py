"""Keeps the kernels on disk as machine code, and loads them without Numba.

Numba's own cache would cost every process 0.7 s of imports, against some 20 ms here, and would miss a change to
any source file but the kernel's own.
"""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from ...common.files import atomic

_HERE = Path(__file__).parent
_SYMBOL = "kernel"
_engines: list[Any] = []  # an engine owns the memory that its code runs from


def _processor() -> dict[str, str]:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return {"cpu": binding.get_host_cpu_name(), "features": features}


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(**_processor(), opt=3, jit=True)


def _folders() -> list[Path]:
    """Beside the source, or else in the user's cache. With neither writable, each process compiles afresh."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_HERE / "__pycache__", Path(home, "mmdet_rs")]


def _read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if sha256(stored[32:]).digest() == stored[:32]:  # running a damaged file would crash the process
                return stored[32:]
    return None


def _write(name: str, code: bytes) -> None:
    for folder in _folders():
        with suppress(OSError):
            with atomic(folder / name) as scratch:
                scratch.write_bytes(sha256(code).digest() + code)
            return


@cache
def address(kernel: str, job: type, kinds: tuple[Any, ...]) -> int:
    """Where ``module.function`` lies in memory, compiled for a job whose words have these types or dtypes."""
    sources = [path.read_bytes() for path in sorted(_HERE.glob("*.py"))]
    key = sha256(repr((sources, kinds, llvmlite.__version__, binding.get_process_triple(), _processor())).encode())
    name = f"{kernel}-{key.hexdigest()[:16]}.bin"
    machine, code = _machine(), _read(name)
    if code is None:
        from .compiler import translate

        code = machine.emit_object(binding.parse_assembly(translate(kernel, job, kinds, _SYMBOL)))
        _write(name, code)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(_SYMBOL)
