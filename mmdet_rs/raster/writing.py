"""Writing a window of a raster as an image of its own, with its georeference."""

import struct
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

from ..common.errors import UserError
from ..geometry.windows import Window
from .ground import apply_affine
from .opening import georeference_optional
from .reader import Raster
from .scaling import FILL

IMAGE_FORMATS = ("png", "jpg", "tif")
JPEG_QUALITY = 95


def choose_image_format(raster: Raster, wanted: str | None) -> str:
    """The format for parts of a raster. By default one that loses nothing: PNG for a plain picture, else GeoTIFF."""
    plain = raster.dtype == np.uint8 and raster.count in (1, 3)
    if wanted is None:
        return "png" if plain and raster.transform is None else "tif"
    if wanted not in IMAGE_FORMATS:
        raise UserError(f"{wanted!r} is not an image format; choose from {', '.join(IMAGE_FORMATS)}")
    if wanted != "tif" and not plain:
        raise UserError(
            f"{raster}: has {raster.count} {raster.dtype} band(s), and {wanted} takes 1 or 3 of uint8; write tif"
        )
    return wanted


def write_window(path: Path, pixels: np.ndarray, valid: np.ndarray | None, raster: Raster, window: Window) -> None:
    """Write what was read from ``window``. Invalid pixels are masked in a GeoTIFF, and grey in a picture."""
    transform = raster.transform
    if transform is not None:
        x, y = apply_affine(transform, np.array(window[:2])).tolist()
        transform = type(transform)(transform.a, transform.b, x, transform.d, transform.e, y)
    if valid is not None:
        pixels = pixels.copy()
        pixels[~valid] = FILL if path.suffix != ".tif" else raster.nodata or 0
    if path.suffix == ".tif":
        _write_geotiff(path, pixels, valid, raster, transform)
        return
    path.write_bytes(_png(pixels) if path.suffix == ".png" else _jpeg(pixels))
    if transform is not None:
        crs = f"<SRS>{escape(raster.crs.to_wkt())}</SRS>" if raster.crs else ""
        place = f"<GeoTransform>{', '.join(map(repr, transform.to_gdal()))}</GeoTransform>"
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{crs}{place}</PAMDataset>\n", "utf-8")


def _write_geotiff(path: Path, pixels: np.ndarray, valid: np.ndarray | None, raster: Raster, transform: object) -> None:
    import rasterio

    height, width, count = pixels.shape
    profile = {"width": width, "height": height, "count": count, "dtype": pixels.dtype, "nodata": raster.nodata}
    # Left to itself, GDAL tags the last of four 8-bit bands as alpha.
    photometric = "RGB" if count == 3 and pixels.dtype == np.uint8 else "MINISBLACK"
    options = {"photometric": photometric, "compress": "deflate", "zlevel": 1, "predictor": 2}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        georeference_optional(),
        rasterio.open(path.absolute(), "w", "GTiff", crs=raster.crs, transform=transform, **profile, **options) as file,
    ):
        file.write(pixels.transpose(2, 0, 1))
        if valid is not None and raster.nodata is None:
            file.write_mask(valid)


def _png(pixels: np.ndarray) -> bytes:
    """ISA-L's deflate makes a smaller PNG than OpenCV does, in a quarter of the time."""
    from isal import isal_zlib

    height, width, count = pixels.shape
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + width * count), np.uint8)
    filtered[:, 0] = 2  # the "Up" filter: each row less the one above it
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if count == 3 else 0, 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, data in (b"IHDR", header), (b"IDAT", isal_zlib.compress(filtered.data, 1)), (b"IEND", b""):
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(kind))
        parts += struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)
    return b"".join(parts)


def _jpeg(pixels: np.ndarray) -> bytes:
    import cv2

    stored = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels
    return cv2.imencode(".jpg", stored, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
