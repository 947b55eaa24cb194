"""The three places that pixels come from: an array, a picture that is decoded whole, and a file read by window."""

import os
import struct
import threading
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from ..common.errors import UserError
from ..geometry.windows import Window
from .find import side_endings
from .limits import MAX_PICTURE_PIXELS, check_read, check_shape
from .opening import damaged, gdal_errors, gdal_settings, open_dataset
from .pixels import looks_like_alpha, upright

# Pillow's classes, called directly, read only the header and leave the size limit to us.
_HEADERS: dict[str, Any] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}


class Source:
    """What :class:`Raster` needs of a source. ``count`` includes the alpha band; bands count from 0."""

    width: int
    height: int
    count: int
    dtype: np.dtype
    alpha: int | None = None
    nodata: float | None = None
    orientation = 1
    windowed = True
    complex = False

    @property
    def block_shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def georeference(self) -> tuple[Any, Any]:
        """The CRS and the transform, each None where there is none."""
        return None, None

    def whole(self) -> np.ndarray:
        raise NotImplementedError

    def read(self, window: Window, bands: list[int], size: tuple[int, int] | None = None) -> np.ndarray:
        """HWC pixels. A source may shrink them to ``size``, where that saves memory."""
        x1, y1, x2, y2 = window.bounds
        part = self.whole()[y1:y2, x1:x2]
        return part if bands == list(range(self.count)) else part.take(bands, 2)

    def mask(self, window: Window, size: tuple[int, int] | None = None) -> np.ndarray | None:
        """The file's own mask, apart from alpha and nodata."""
        return None

    def close(self) -> None:
        """Let go of open files and decoded pixels."""


class ArraySource(Source):
    """An HW or HWC array. It has no tags, so the last of four 8-bit bands is alpha only if it looks like it."""

    def __init__(self, array: np.ndarray) -> None:
        if array.ndim not in (2, 3) or array.dtype.kind not in "buifc":
            raise UserError(f"array: {array.dtype} of shape {array.shape} is no image; give height × width × bands")
        self.complex = array.dtype.kind == "c"
        array = np.abs(array) if self.complex else array.astype(np.uint8) * 255 if array.dtype == bool else array
        self._array = np.atleast_3d(array)
        self.height, self.width, self.count = self._array.shape
        self.dtype = array.dtype
        check_shape("array (height × width × bands)", self.width, self.height, self.count)
        if self.count == 4 and self.dtype == np.uint8:
            last = self._array[:: 1 + self.height // 512, :: 1 + self.width // 512, 3]
            self.alpha = 3 if last.any() and looks_like_alpha(last) else None

    def whole(self) -> np.ndarray:
        return self._array


class PictureSource(Source):
    """PNG, JPEG, WebP or BMP, turned upright. A world file beside it gives it a georeference."""

    windowed = False

    def __init__(self, path: str | Path, driver: str) -> None:
        self._path = path
        self._pixels: np.ndarray | None = None
        try:
            with _HEADERS[driver](path) as header:
                size, mode, info, tiles = header.size, header.mode, header.info, header.tile
        except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
            raise damaged(path, error) from error
        if size[0] * size[1] > MAX_PICTURE_PIXELS:
            raise UserError(
                f"{path}: {size[0]:,} × {size[1]:,} px is past the limit of {MAX_PICTURE_PIXELS:,} pixels for "
                f"{driver}; convert it to a GeoTIFF (gdal_translate -of COG)"
            )
        self.orientation = _orientation(info["exif"]) if info.get("exif") else 1
        self.width, self.height = size[::-1] if self.orientation > 4 else size
        self.dtype = np.dtype(np.uint16 if driver == "PNG" and tiles and ";16" in tiles[0][3] else np.uint8)
        self.count = 1 if mode in ("1", "L", "LA") or mode.startswith("I") else 3
        if mode in ("LA", "RGBA") or (self.count == 3 and "transparency" in info):
            self.alpha, self.count = self.count, self.count + 1
        check_shape(path, self.width, self.height, self.count)

    @cached_property
    def georeference(self) -> tuple[Any, Any]:
        if self.orientation != 1 or not side_endings(self._path):
            return None, None
        with open_dataset(Path(self._path)) as dataset:
            return _georeference(dataset, Path(self._path))

    def whole(self) -> np.ndarray:
        pixels = self._pixels
        if pixels is None:
            pixels = self._pixels = self._decode()
        return pixels

    def _decode(self) -> np.ndarray:
        import cv2

        check_read(self._path, self.width * self.height * self.count * self.dtype.itemsize)
        try:
            # Mapped, not read: the file's bytes need not stay in memory beside its pixels.
            pixels = cv2.imdecode(np.memmap(self._path, mode="r"), cv2.IMREAD_UNCHANGED)
        except cv2.error as error:
            raise damaged(self._path, error.err) from error
        if pixels is None:
            raise damaged(self._path, "it cannot be decoded")
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] > 1:
            code = cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
            for top in range(0, len(pixels), 256):  # by strips, since OpenCV would copy the whole image
                pixels[top : top + 256] = cv2.cvtColor(pixels[top : top + 256], code)
        if pixels.shape[2] != self.count:  # OpenCV and the header differ over palettes, and grey with alpha
            colours = [min(i, pixels.shape[2] - 1) for i in range(self.alpha or self.count)]
            opaque = np.full_like(pixels[..., :1], 255)
            alpha = [] if self.alpha is None else [pixels[..., 3:] if pixels.shape[2] == 4 else opaque]
            pixels = np.concatenate([pixels[..., colours], *alpha], 2)
        return upright(pixels, self.orientation)

    def close(self) -> None:
        self._pixels = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pixels": None}


class GdalSource(Source):
    """TIFF, VRT or JPEG 2000. Each process opens the file for itself, and its threads take turns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handles: dict[int, tuple[Any, threading.Lock]] = {}
        try:
            with gdal_errors(path), gdal_settings():
                self._describe(self._handle()[0], path)
        finally:
            self.close()

    def _describe(self, dataset: Any, path: Path) -> None:
        from rasterio.enums import ColorInterp, MaskFlags

        self.width, self.height, self.count = dataset.width, dataset.height, dataset.count
        check_shape(path, self.width, self.height, self.count)
        self.complex = any(name.startswith("complex") for name in dataset.dtypes)
        self._stored = np.dtype(np.complex64) if self.complex else np.result_type(*set(dataset.dtypes))
        self.dtype = np.dtype(np.float32) if self.complex else self._stored
        self._mixed = len(set(dataset.dtypes)) > 1
        self._block = dataset.block_shapes[0]
        check_read(path, self._block[0] * self._block[1] * self.count * self._stored.itemsize)
        self._georeference = _georeference(dataset, path)
        self._masked = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        self.nodata = dataset.nodata
        self._palette = None
        meanings = dataset.colorinterp
        if meanings == (ColorInterp.palette,) and self.dtype == np.uint8:
            colours = dataset.colormap(1)
            self._palette = np.array([colours.get(i, (0, 0, 0, 0)) for i in range(256)], np.uint8)
            self.count, self.alpha, self.nodata = 4, 3, None
        elif ColorInterp.alpha in meanings[1:]:
            # GDAL tags the fourth of four 8-bit bands as alpha unless told not to, so near-infrared often has the tag.
            band = meanings.index(ColorInterp.alpha, 1)
            sample = [self.read(window, [band]).ravel() for window in sample_windows(self.width, self.height, 4, 64)]
            self.alpha = band if looks_like_alpha(np.concatenate(sample)) else None

    @property
    def block_shape(self) -> tuple[int, int]:
        return self._block

    @property
    def georeference(self) -> tuple[Any, Any]:
        return self._georeference

    def _handle(self) -> tuple[Any, threading.Lock]:
        process = os.getpid()
        return self._handles.get(process) or self._handles.setdefault(
            process, (open_dataset(self._path), threading.Lock())
        )

    def _call(self, method: str, window: Window, indexes: Any, out: np.ndarray) -> None:
        import rasterio

        dataset, lock = self._handle()
        resampling = rasterio.enums.Resampling["average" if self._palette is None else "nearest"]
        with lock, gdal_errors(self._path), gdal_settings():
            getattr(dataset, method)(indexes, out=out, window=rasterio.windows.Window(*window), resampling=resampling)

    def read(self, window: Window, bands: list[int], size: tuple[int, int] | None = None) -> np.ndarray:
        width, height = size or window[2:]
        check_read(self._path, width * height * len(bands) * self._stored.itemsize)
        indexes = [band + 1 for band in bands] if self._palette is None else [1]
        pixels = np.empty((height, width, len(indexes)), self._stored)
        if self._mixed:  # rasterio reads bands together only if they have one type
            for i, index in enumerate(indexes):
                self._call("read", window, index, pixels[..., i])
        elif self._stored == np.uint8 and len(indexes) in (3, 4):  # GDAL takes four times as long to interleave them
            import cv2

            planes = np.empty((len(indexes), height, width), np.uint8)
            self._call("read", window, indexes, planes)
            cv2.merge(list(planes), pixels)
        else:
            self._call("read", window, indexes, pixels.transpose(2, 0, 1))
        if self._palette is not None:
            return self._palette[:, bands][pixels[..., 0]]
        return np.abs(pixels) if self.complex else pixels

    def mask(self, window: Window, size: tuple[int, int] | None = None) -> np.ndarray | None:
        if not self._masked:
            return None
        mask = np.empty((size or window[2:])[::-1], np.uint8)
        self._call("read_masks", window, 1, mask)
        return mask

    def close(self) -> None:
        if handle := self._handles.pop(os.getpid(), None):
            with handle[1]:
                handle[0].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handles": {}}


def sample_windows(width: int, height: int, across: int, side: int) -> list[Window]:
    """Up to ``across`` × ``across`` small windows, spread evenly and not overlapping."""

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= across * side:
            return [(0, length)]
        return [((2 * i + 1) * length // (2 * across) - side // 2, side) for i in range(across)]

    return [Window(x, y, w, h) for y, h in spans(height) for x, w in spans(width)]


def _orientation(data: bytes) -> int:
    exif = Image.Exif()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exif.load(data)
            value = exif.get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show a picture with broken EXIF as it is stored
        return 1
    return int(value) if value in range(1, 9) else 1


def _georeference(dataset: Any, path: Path) -> tuple[Any, Any]:
    from rasterio.crs import CRS
    from rasterio.errors import CRSError

    transform, crs = dataset.transform, dataset.crs
    if transform.is_identity or transform.is_degenerate:
        return None, None
    projection = path.with_suffix(".prj")
    if not crs and projection.is_file():
        try:
            crs = CRS.from_wkt(projection.read_text("utf-8-sig", "replace"))
        except CRSError as error:
            raise UserError(f"{projection}: not a CRS in WKT; export it again, or remove it") from error
    return crs or None, transform
