"""Work on arrays of pixels: masks, resampling and EXIF orientation."""

import numpy as np

_RESIZABLE = ("uint8", "uint16", "int16", "float32", "float64")


def looks_like_alpha(values: np.ndarray) -> bool:
    """Whether a band is mostly opaque wherever it is not clear, which no measured band is."""
    if values.dtype.kind != "u":
        return False
    shown = values[values > 0]
    return 2 * int(np.count_nonzero((shown == 255) | (shown == np.iinfo(values.dtype).max))) >= shown.size


def valid_pixels(pixels: np.ndarray, nodata: float | None, mask: np.ndarray | None) -> np.ndarray | None:
    """Where the mask is set and some band holds a value; None if that is everywhere."""
    valid = None if mask is None else mask != 0
    floating = pixels.dtype.kind == "f"
    if floating or nodata is not None:
        held = np.zeros(pixels.shape[:2], bool)
        for band in np.moveaxis(pixels, 2, 0):
            held |= np.isfinite(band) & (band != nodata if nodata is not None else True) if floating else band != nodata
        valid = held if valid is None else valid & held
    return None if valid is None or valid.all() else valid


def resample(
    pixels: np.ndarray, valid: np.ndarray | None, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Resize to ``(width, height)``, by area when shrinking. Invalid pixels do not bleed into valid ones."""
    if valid is None:
        return _resize(pixels, size), None
    weight = _resize(valid[..., None].astype(np.float32), size)
    mean = _resize(np.where(valid[..., None], pixels, 0).astype(np.float32), size) / np.maximum(weight, 1e-6)
    return (mean if pixels.dtype.kind == "f" else np.rint(mean)).astype(pixels.dtype), weight[..., 0] >= 0.5


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    import cv2

    if pixels.dtype.name not in _RESIZABLE:
        return _resize(pixels.astype(np.float64), size).astype(pixels.dtype)
    method = cv2.INTER_AREA if size[0] * size[1] < pixels.shape[0] * pixels.shape[1] else cv2.INTER_LINEAR
    # OpenCV averages at most four bands at a time.
    parts = [cv2.resize(pixels[..., i : i + 4], size, interpolation=method) for i in range(0, pixels.shape[2], 4)]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def _turns(orientation: int) -> tuple[bool, bool, bool]:
    """Whether to swap the axes, then mirror x, then mirror y."""
    return orientation in (5, 6, 7, 8), orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels, turned as their EXIF orientation says."""
    swap, mirror_x, mirror_y = _turns(orientation)
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def upright_points(points: np.ndarray, orientation: int, size: tuple[int, int]) -> np.ndarray:
    """Points on the stored pixels, moved to the upright image, whose ``(width, height)`` is ``size``."""
    swap, *mirror = _turns(orientation)
    points = points[..., ::-1] if swap else points
    return np.where(mirror, np.array(size) - points, points)
