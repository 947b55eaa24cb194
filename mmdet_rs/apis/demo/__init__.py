"""The demo: the whole path from a labelled GeoTIFF to a map layer, on a scene drawn on the spot."""

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from ... import formats
from ...common.console import say
from ...common.errors import UserError
from ...common.files import atomic
from ...formats import Collection, Objects, Scene
from .harbour import CLASSES, RESOLUTION, draw_harbour

_WIDTH, _HEIGHT, _BORDER = 3520, 704, 2240  # Training gets what lies west of the border.
_CRS, _EAST, _NORTH = "EPSG:32631", 520_000, 4_740_000  # UTM, out in the Gulf of Lion.
_TRAINING: dict[str, Any] = {"size": 128, "batch": 8, "epochs": 18}
_CONTENTS = "train", "unseen", "run", "detections.gpkg", "detections.jpg"


@dataclass(frozen=True)
class Demo:
    """What the demo left, and how well it did on the part that it did not train on."""

    run: Path
    layer: Path
    picture: Path
    ap50: float
    counts: dict[str, int]


def demo(out: str | Path | None = None) -> Demo:
    """Fill ``out``, by default the first free one of ``demo``, ``demo-2``…, with data, a run and its results."""
    numbered = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
    folder = Path(out) if out else next(folder for folder in numbered if not folder.exists())
    west, east, run, layer, picture = paths = [folder / name for name in _CONTENTS]
    if taken := next((path for path in (*paths, folder) if path.is_file() or (path in paths and path.exists())), None):
        raise UserError(f"{taken}: exists already, and the demo overwrites nothing; choose another --out")

    say(f"1/3 Drawing a harbour, and labelling its boats and cars, in {folder}")
    pixels, objects = draw_harbour(_WIDTH, _HEIGHT, _BORDER)
    _write_part(west, pixels, objects, 0, _BORDER)
    scene = _write_part(east, pixels, objects, _BORDER, _WIDTH)

    say("2/3 Training dcn-yolo-n from scratch on its western part")
    from ..detector import Detector
    from ..train import train

    settings = {
        "train_cfg.val_interval": _TRAINING["epochs"],  # So the unseen part does not choose among epochs.
        "model.test_cfg.iou_threshold": 0.3,  # Boats and cars do not lie on top of each other.
    }
    train("dcn-yolo-n", west, val=east, out=run, oriented=True, cfg_options=settings, **_TRAINING)

    say("3/3 Mapping the eastern part")
    found = Detector(run / "best.pth").predict(scene)
    found.save(layer)
    found.save(picture)
    return Demo(run, layer, picture, json.loads((run / "metrics.json").read_bytes())["AP50"], found.counts)


def _write_part(folder: Path, pixels: np.ndarray, objects: Objects, left: int, right: int) -> Path:
    """Write some columns of the harbour as a GeoTIFF, with a GeoPackage of the objects centred in them."""
    path, width = folder / "harbour.tif", right - left
    transform = rasterio.Affine(RESOLUTION, 0, _EAST + left * RESOLUTION, 0, -RESOLUTION, _NORTH)
    storage = {"dtype": "uint8", "tiled": True, "compress": "deflate", "predictor": 2}
    with (
        atomic(path) as scratch,
        rasterio.open(scratch, "w", "GTiff", width, len(pixels), 3, _CRS, transform, **storage) as file,
    ):
        file.write(pixels[:, left:right].transpose(2, 0, 1))
    x = objects.corners[..., 0].mean(1)
    inside = objects.with_corners(objects.corners - (left, 0))[(left <= x) & (x < right)]
    formats.write(Collection(CLASSES, [Scene(path.name, inside, path)]), folder / "labels.gpkg")
    return path
