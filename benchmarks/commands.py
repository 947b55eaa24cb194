"""Every command from a cold process, on a tiny input, a usual one and one ten times as large.

The input is a labelled GeoTIFF of the demo's harbour, repeated to each size. There is no peer: each row gives the
time and peak memory at the three sizes, to show that neither grows faster than the job. Each is one run. A child's
peak starts from that of this process, so the lightest commands use less than is shown.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .harbour import OURS, harbour, weights, write_scene
from .harness import ROOT, Row, Timing, report

SIZES = (704, 704), (3520, 704), (3520, 7040)
PROGRAM = str(Path(sys.executable).with_name("mmdet-rs"))
TRAIN = "--data data --size 320 --epochs 1 --cfg-options train_dataloader.dataset.min_length=0"
LINES = (
    "inspect data",
    "convert data labels.json --to coco",
    "tile data tiles",
    "anchors data",
    f"train dcn-yolo-n {TRAIN} --out run",
    f"train mwdpnet-n --oriented {TRAIN} --out turned",
    "predict trained.pth data/scene.tif --size 640 --out found.csv",
    "predict trained.pth data/scene.tif --size 640 --out found.gpkg",
    "eval found.csv --data data --out scores",
    "eval trained.pth --data data",
    "heatmap turned/best.pth data/scene.tif --out heat.png",
    "tools/train.py run/config.py --work-dir again",
    "tools/test.py turned/config.py turned/best.pth --work-dir tested",
)
ONCE = "--help", "doctor", "models", "export trained.pth --out model.onnx"


def _write_data(folder: Path, width: int, height: int) -> None:
    import numpy as np

    from mmdet_rs.apis.demo.harbour import CLASSES

    folder.mkdir(parents=True)
    write_scene(folder / "scene.tif", width, height, tiled=True)
    pixels, objects = harbour()
    with (folder / "scene.txt").open("w") as file:
        for top in range(0, height, len(pixels)):
            for corners, label in zip(objects.corners + np.array([0, top]), objects.labels):
                if corners[:, 0].max() < width:
                    print(*corners.ravel().round(1), CLASSES[label], 0, file=file)


def _run(line: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    first, *rest = line.split()
    command = [sys.executable, ROOT / first, *rest] if first.endswith(".py") else [PROGRAM, first, *rest]
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log).pid, 0)
    if status:
        raise RuntimeError(f"{line} failed:\n{(folder / 'log').read_text()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folders = [Path(name, str(index)) for index in range(len(SIZES))]
        for folder, size in zip(folders, SIZES):
            _write_data(folder / "data", *size)
            (folder / "trained.pth").symlink_to(weights(OURS))
        for line in ONCE:
            yield Row(f"`{line.split()[0]}`", Timing.of([_run(line, folders[0])[0]]))
        for line in LINES:
            (tiny, _), (usual, memory), (large, most) = (_run(line, folder) for folder in folders)
            note = f"tiny {tiny:.1f} s; ten times {large:.1f} s; {memory:.2f} GB, and {most:.2f} GB at ten times"
            yield Row(f"`{line.replace(TRAIN, '…')}`", Timing.of([usual]), note=note)


if __name__ == "__main__":
    report(rows())
