"""Small data sets, drawn on the spot."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely

CLASSES = ("car", "ship")
# Config values that make a training run last a second or two.
QUICK = {"train_dataloader.dataset.min_length": 0}


def write_image(path, pixels, **profile):
    """Write ``(rows, columns, bands)`` pixels as a TIFF."""
    shape = dict(zip(("height", "width", "count"), pixels.shape))
    profile = {"transform": rasterio.Affine(1, 0, 0, 0, -1, 0.5), **profile}
    with rasterio.open(
        path, "w", driver="GTiff", dtype=pixels.dtype, photometric="minisblack", **shape, **profile
    ) as file:
        file.write(pixels.transpose(2, 0, 1))


def dota_line(corners, name, difficult=0):
    return " ".join(f"{value:.2f}" for value in np.ravel(corners)) + f" {name} {difficult}\n"


def draw_dataset(folder, count=8, size=64, oriented=False, bands=3, seed=0, classes=CLASSES):
    """Images with one object in each 32 px cell, and DOTA text labels: a bright first class and a dark second."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    for name in "images", "labelTxt":
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        image, lines = rng.integers(100, 130, (size, size, bands), dtype=np.uint8), []
        for cell in np.ndindex(size // 32, size // 32):
            label, centre = int(rng.integers(len(classes))), np.array(cell) * 32 + rng.integers(13, 20, 2)
            sides = 2 * rng.integers(7, 11), 2 * rng.integers(3, 6)
            angle = rng.uniform(0, 180) if oriented else 90 * rng.integers(2)
            corners = cv2.boxPoints((centre.tolist(), tuple(map(float, sides)), float(angle))).round(2)
            inside = shapely.contains_xy(shapely.Polygon(corners), *np.indices((size, size))[::-1] + 0.5)
            image[inside] = (240, 10, 180)[label % 3]
            lines.append(dota_line(corners, classes[label]))
        if bands == 3:
            cv2.imwrite(str(folder / "images" / f"{index}.png"), image)
        else:
            write_image(folder / "images" / f"{index}.tif", image)
        (folder / "labelTxt" / f"{index}.txt").write_text("".join(lines))
    return folder


def _narrow(**parts):
    return {f"model.{part}.{key}": value for part, options in parts.items() for key, value in options.items()}


# Config values that leave each nano model a few thousand parameters.
NARROW = {
    "dcn-yolo-n": _narrow(
        backbone={
            "arch": {
                "stem": [(8, 6, 4)],
                "stages": [(8, 0, 0, 8), *[(8, 4, 2, 8)] * 3],
                "light": True,
                "_delete_": True,
            }
        },
        neck={"in_channels": [8] * 4, "widths": [8] * 4, "out_channels": 16},
        bbox_head={"in_channels": 16},
    ),
    "mwdpnet-n": _narrow(
        backbone={"widths": (8,) * 5, "depths": (0, 1, 1, 0, 0)},
        neck={
            "in_channels": [8] * 4,
            "out_channels": 16,
            "fusion.mid_channels": 4,
            "dp.components": 4,
            "dp.interval": 3,
        },
        bbox_head={"in_channels": 16, "feat_channels": 16, "num_groups": 2},
    ),
}
