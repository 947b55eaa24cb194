"""How large an image may be. Each limit is checked against the file's header, before any pixel is decoded."""

from ..common.errors import UserError

MAX_SIDE = 1_000_000
MAX_BANDS = 512
MAX_PICTURE_PIXELS = 2**30  # PNG, JPEG and the like are decoded whole; DOTA's largest has 0.81 billion
MAX_READ_BYTES = 2**32  # one window, or one block of a file
MAX_VRT_DEPTH = 8
MAX_VRT_SOURCES = 1_000_000  # over all levels and bands


def check_shape(name: object, width: int, height: int, bands: int) -> None:
    """Refuse an empty image, or one past the limits."""
    if min(width, height, bands) < 1:
        raise UserError(f"{name}: holds no pixels; give an image with at least one band")
    if max(width, height) > MAX_SIDE:
        raise UserError(f"{name}: {width:,} × {height:,} px is past the limit of {MAX_SIDE:,} a side; cut it in parts")
    if bands > MAX_BANDS:
        raise UserError(f"{name}: {bands:,} bands is past the limit of {MAX_BANDS}; keep fewer (gdal_translate -b)")


def check_read(name: object, size: int) -> None:
    """Refuse to decode ``size`` bytes in one piece, if that is past the limit."""
    if size > MAX_READ_BYTES:
        raise UserError(
            f"{name}: {size / 2**30:,.0f} GiB in one piece is past the limit of {MAX_READ_BYTES // 2**30} GiB; "
            "read it in windows, from a tiled GeoTIFF (gdal_translate -of COG)"
        )
