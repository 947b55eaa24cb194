"""Time and peak memory of ``mmdet-rs predict`` on dense GeoTIFFs of 10,000 and 40,000 px a side, to a GeoPackage.

The weights are trained (see ``harbour.py``) and the windows are 640 px. Each time is one whole command, start-up
included. The tiled file is JPEG-compressed, as orthophotos are; the striped one is lossless, a row to a strip. This
topic takes about nine minutes on two cores, and 1 GB of disk.
"""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from .harbour import OURS, SCORE, weights, write_scene
from .harness import Row, Timing, in_peer, report

LAYOUTS = {
    "tiled": {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"},
    "striped": {"blockysize": 1, "compress": "zstd", "zstd_level": 1},
}


def run(side: int, layout: str) -> Row:
    with TemporaryDirectory() as folder:
        scene, layer = Path(folder, "scene.tif"), Path(folder, "boxes.gpkg")
        # In another process, since a child's peak memory starts from its parent's.
        objects = in_peer(None, write_scene, scene, side, side, bigtiff="yes", **LAYOUTS[layout])
        options = "--out", layer, "--size", "640", "--score", str(SCORE), "--device", "cpu"
        command = [Path(sys.executable).with_name("mmdet-rs"), "predict", weights(OURS), scene, *options]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0, "predict failed"
        with closing(sqlite3.connect(layer)) as database:
            (found,) = database.execute("SELECT count(*) FROM detections").fetchone()
    note = f"peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB; {side**2 / seconds / 1e6:.1f} megapixels a second"
    note += f"; {objects:,} objects, {found:,} boxes"
    return Row(f"Predict {side:,} × {side:,} px, {layout}", Timing.of([seconds]), note=note)


def rows() -> Iterator[Row]:
    for layout in LAYOUTS:
        for side in 10_000, 40_000:
            yield run(side, layout)


if __name__ == "__main__":
    report(rows())
