"""Timing, peers' environments and the table. Only the standard library is imported, so it runs in any of them.

A topic is a module of this package with a function ``rows()`` that yields ``Row``s, and that ends with
``if __name__ == "__main__": report(rows())``.
"""

import os
import pickle
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".peers"
DATA = ROOT.parent / "shared" / "data"
PACKAGES = (
    *("torch", "torchvision", "numba", "triton", "onnxruntime", "mmcv", "mmcv-lite", "onedl-mmcv"),
    *("mmdet", "mmyolo", "onedl-mmrotate", "pycocotools", "faster-coco-eval", "hotcoco", "ultralytics", "sahi"),
)
T = TypeVar("T")
_peers_used: set[str] = set()


@dataclass(frozen=True)
class Timing:
    """The median and the quartiles of some runs, in seconds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(seconds, method="inclusive") if seconds[1:] else 3 * [*seconds]
        return cls(median, low, high)

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.median + other.median, self.low + other.low, self.high + other.high)

    def __truediv__(self, count: float) -> "Timing":
        return Timing(self.median / count, self.low / count, self.high / count)

    def __str__(self) -> str:
        scale, unit = (1, "s") if self.median >= 1 else (1000, "ms")
        median, low, high = (f"{float(f'{value * scale:.3g}'):g}" for value in (self.median, self.low, self.high))
        return f"{median} {unit} ({low}–{high})"


@dataclass(frozen=True)
class Row:
    """One line of the table. ``target`` is the speed-up aimed at; without ``ours`` it reads "not measured"."""

    work: str
    ours: Timing | None
    peer: str = ""
    theirs: Timing | None = None
    target: float | None = None
    note: str = ""

    def __str__(self) -> str:
        speedup = self.theirs.median / self.ours.median if self.ours and self.theirs else None
        target = f"{self.target:g}×" if self.target else ""
        if speedup and self.target:
            target += ", met" if speedup >= self.target else ", missed"
        times = self.ours or "not measured", self.peer, self.theirs or "", f"{speedup:.2f}×" if speedup else ""
        return "| " + " | ".join(map(str, (self.work, *times, target, self.note))) + " |"


def measure(
    work: Callable[[], object],
    repeats: int = 7,
    warmup: int = 1,
    seconds: float | None = None,
    wait: Callable[[], object] = lambda: None,
) -> Timing:
    """Time ``work`` after ``warmup`` untimed calls.

    Args:
        seconds: Stop early, after at least three runs, once they have taken this long.
        wait: Returns when the work has really finished, as ``torch.cuda.synchronize`` does.
    """
    for _ in range(warmup):
        work()
    wait()
    runs: list[float] = []
    while len(runs) < repeats and (seconds is None or len(runs) < 3 or sum(runs) < seconds):
        start = time.perf_counter()
        work()
        wait()
        runs.append(time.perf_counter() - start)
    return Timing.of(runs)


def peer_python(name: str) -> Path:
    """The interpreter of a peer's environment (see ``peers.sh``), which is built on first use."""
    folder = PEERS / name
    if not folder.exists():
        print(f"Building {folder}; this takes some minutes.", file=sys.stderr)
        try:
            command = ["bash", ROOT / "benchmarks" / "peers.sh", name, folder]
            subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "OURS": sys.executable})
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)  # or half an environment would pass for a whole one
            raise
    _peers_used.add(name)
    return folder / "bin" / "python"


def in_peer(name: str | None, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call a module-level function in a fresh process, in a peer's environment or (None) in this one.

    Arguments and result are pickled, so keep to plain values, paths and ``Timing``s. The function's module must
    import there: leave the imports of peers, and of ``mmdet_rs``, inside functions.
    """
    python = sys.executable if name is None else peer_python(name)
    spec = sys.modules[function.__module__].__spec__
    assert spec is not None, "run a topic as: python -m benchmarks.<topic>"
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder) / "call.pickle"
        message.write_bytes(pickle.dumps((spec.name, function.__name__, args, kwargs)))
        command = [python, "-c", "from benchmarks.harness import _answer; _answer()", message]
        # Without the second setting, conda's OpenCV lets OpenMP give torch fewer threads than it asks for.
        settings = {"PYTHONPATH": str(ROOT), "OPENCV_FOR_OPENMP_DYNAMIC_DISABLE": "1"}
        subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, **settings})
        return pickle.loads(message.read_bytes())


def _answer() -> None:
    message = Path(sys.argv[1])
    module, name, args, kwargs = pickle.loads(message.read_bytes())
    message.write_bytes(pickle.dumps(getattr(import_module(module), name)(*args, **kwargs)))


def uses_bf16() -> bool:
    """Whether our default on this processor is bf16, so that a row in fp32 says something new."""
    import torch

    from mmdet_rs.engine.precision import fast_dtype

    return fast_dtype(torch.device("cpu")) == torch.bfloat16


def versions() -> str:
    installed = {item.name.lower().replace("_", "-"): item.version for item in metadata.distributions() if item.name}
    packages = (f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def machine() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    processor = f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, {torch.get_num_threads()} threads, {gpu}"


def report(rows: Iterable[Row]) -> None:
    """Print the Markdown table as its rows arrive, then the machine and the versions."""
    print("| Work | Ours | Peer | Peer's time | Speed-up | Target | Note |\n|---|---|---|---|---|---|---|")
    for row in rows:
        print(row, flush=True)
    print(f"\nTimes are medians, with quartiles in brackets.\n\n- Machine: {machine()}\n- Ours: {versions()}")
    for name in sorted(_peers_used):
        print(f"- Peer environment `{name}`: {in_peer(name, versions)}")
