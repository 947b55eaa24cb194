"""Dense imagery, and trained weights for us and the peers, for the topics that time prediction.

The imagery is the demo's harbour, so nothing has to be downloaded. Each model is trained on it once, from scratch and
with horizontal boxes, which takes a minute or two; the weights are kept in ``.peers/weights``. Delete that folder
after changing a model.
"""

import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from .harness import PEERS, in_peer

OURS, PEER_MODELS = "dcn-yolo-n", ("yolo11n", "yolo26n")
SCORE = 0.25
THREADS = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
_WIDTH, _HEIGHT, _TILE = 3520, 704, 160


@cache
def harbour():
    """The pixels and their objects."""
    from mmdet_rs.apis.demo.harbour import draw_harbour

    return draw_harbour(_WIDTH, _HEIGHT, 0)


def write_scene(path: Path, width: int, height: int, **storage: object) -> int:
    """Write the harbour over and over as a GeoTIFF, and return how many objects that holds."""
    import numpy as np
    import rasterio

    pixels, objects = harbour()
    across = pixels.transpose(2, 0, 1)[:, :, np.arange(width) % _WIDTH]
    transform = rasterio.Affine(0.25, 0, 520_000, 0, -0.25, 4_740_000)
    with rasterio.open(path, "w", "GTiff", width, height, 3, "EPSG:32631", transform, "uint8", **storage) as file:
        for top in range(0, height, 512):
            rows = np.arange(top, min(top + 512, height))
            file.write(across[:, rows % _HEIGHT], window=((top, top + len(rows)), (0, width)))
    repeats = np.ceil(((width, height) - objects.corners.mean(1)) / (_WIDTH, _HEIGHT))
    return int(repeats.clip(0).prod(1).sum())


def weights(model: str) -> Path:
    """A model's trained weights."""
    path = PEERS / "weights" / f"{model}.{'pth' if model == OURS else 'pt'}"
    if not path.exists():
        with TemporaryDirectory() as folder:
            data = _write_tiles(Path(folder, "data"))
            peer, train = (None, _train_ours) if model == OURS else ("ultralytics", _train_peer)
            trained = in_peer(peer, train, model, data, Path(folder, "run"))
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(trained, path)
    return path


def _write_tiles(folder: Path) -> Path:
    """The harbour as a YOLO data set, which both sides read."""
    import numpy as np
    from PIL import Image

    from mmdet_rs.apis.demo.harbour import CLASSES
    from mmdet_rs.tiling.grid import grid

    pixels, objects = harbour()
    boxes = np.hstack([objects.corners.min(1), objects.corners.max(1)])
    for index, window in enumerate(grid(_WIDTH, _HEIGHT, _TILE, 32)):
        x1, y1, x2, y2 = window.bounds
        low, high = np.hsplit((boxes - (x1, y1, x1, y1)).clip(0, _TILE), 2)
        shown = (high - low).prod(1) > 0.4 * (boxes[:, 2:] - boxes[:, :2]).prod(1)
        rows = np.column_stack([objects.labels, (low + high) / 2 / _TILE, (high - low) / _TILE])[shown]
        image, labels = (folder / kind / ("train" if index % 16 else "val") for kind in ("images", "labels"))
        for parent in image, labels:
            parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[y1:y2, x1:x2]).save(image / f"{index}.png")
        np.savetxt(labels / f"{index}.txt", rows, "%g")
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images/train\nval: images/val\nnames: {list(CLASSES)}\n")
    return folder


def _train_ours(model: str, data: Path, out: Path) -> Path:
    from mmdet_rs.apis.train import train

    return train(model, data, out=out, size=_TILE, batch=8, epochs=15) / "best.pth"


def _train_peer(model: str, data: Path, out: Path) -> Path:
    from ultralytics import YOLO

    recipe = {"epochs": 30, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.004, "warmup_bias_lr": 0.0}
    quiet = {"val": False, "plots": False, "amp": False, "verbose": False}
    YOLO(f"{model}.yaml").train(data=data / "data.yaml", imgsz=_TILE, project=out, name="run", **recipe, **quiet)
    return out / "run" / "weights" / "last.pt"


def use_all_cores() -> None:
    """Ultralytics leaves a core idle when it picks its device; call this after its first prediction."""
    import torch

    torch.set_num_threads(THREADS)
