"""Boxes drawn over imagery."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..common.errors import UserError
from ..common.files import atomic
from ..formats.records import Objects
from ..geometry.windows import Window
from ..raster import Raster, Scaling, fit_scaling

# Bright colours first, since they stand out on water, soil and roofs.
_COLOURS = [
    *((255, 214, 0), (0, 229, 255), (255, 64, 129), (118, 255, 3), (255, 145, 0)),
    *((179, 136, 255), (29, 233, 182), (255, 82, 82), (68, 138, 255), (255, 205, 210)),
]
_MOST_CAPTIONS = 30
_SUBPIXEL_BITS = 4


def class_colour(label: int) -> tuple[int, ...]:
    """A class's RGB colour. Past the palette, hues advance by the golden ratio so that neighbours differ."""
    if label < len(_COLOURS):
        return _COLOURS[label]
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.65, 1))


def read_rgb(
    raster: Raster, scaling: Scaling | None = None, window: Window | None = None, size: tuple[int, int] | None = None
) -> np.ndarray:
    """A window as 8-bit RGB for the eye: its first three bands, or else its first as grey."""
    pixels = (scaling or fit_scaling([raster])).apply(*raster.read(window, size))
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]])


def draw_objects(rgb: np.ndarray, objects: Objects, classes: Sequence[str]) -> np.ndarray:
    """A copy of an RGB picture with outlines and a legend. Boxes get captions while they are few enough to read."""
    import cv2

    canvas = np.array(rgb, np.uint8, order="C")
    objects = objects[np.isfinite(objects.corners).all((1, 2))]
    side = max(canvas.shape[:2])
    thickness = 1 + side // 1500
    # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
    outlines = ((objects.corners - 0.5).clip(-8 * side, 8 * side) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    labels, counts = np.unique(objects.labels, return_counts=True)
    for label in labels.tolist():
        own = list(outlines[objects.labels == label])
        cv2.polylines(canvas, own, True, class_colour(label), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    picture = Image.fromarray(canvas)
    pen, font = ImageDraw.Draw(picture), _font(max(10, side // 80))
    line = round(font.size * 1.3)

    def caption(text: str, x: float, y: float, label: int) -> None:
        text = " ".join(text.split())
        width = font.getlength(text) + 4
        x, y = max(0, min(x, picture.width - width)), max(0, y)
        pen.rectangle((x, y, x + width, y + line - 1), class_colour(label))
        pen.text((x + 2, y), text, (0, 0, 0), font)

    if len(objects) <= _MOST_CAPTIONS:
        for (x, y), label, score in zip(objects.corners.min(1), objects.labels.tolist(), objects.scores):
            if not np.isnan(score):
                caption(f"{score:.2f}", x, y - line, label)
    for row, (label, count) in enumerate(zip(labels.tolist(), counts)):
        caption(f"{classes[label]} × {count:,}", 0, row * line, label)
    return np.array(picture)


def draw_scene(
    raster: Raster, objects: Objects, classes: Sequence[str], scaling: Scaling | None = None, max_side: int = 4096
) -> np.ndarray:
    """A whole raster with its objects, shrunk if need be so that no side exceeds ``max_side``."""
    full = np.array([raster.width, raster.height])
    width, height = np.maximum(1, (full * min(1, max_side / full.max())).round()).astype(int).tolist()
    rgb = read_rgb(raster, scaling, size=(width, height))
    return draw_objects(rgb, objects.with_corners(objects.corners * (width, height) / full), classes)


def save_picture(rgb: np.ndarray, path: str | Path) -> None:
    """Write an RGB picture in the format that the path's suffix names."""
    if Image.registered_extensions().get(Path(path).suffix.lower()) not in ("PNG", "JPEG", "TIFF", "WEBP", "BMP"):
        raise UserError(f"{path}: this is not a picture's name; end it in .png, .jpg or .tif")
    options = {"quality": 92, "subsampling": 0} if Path(path).suffix.lower() in (".jpg", ".jpeg") else {}
    with atomic(path) as scratch:
        Image.fromarray(rgb).save(scratch, None, compress_level=3, **options)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, which covers far more alphabets than Pillow's own font."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
