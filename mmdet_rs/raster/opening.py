"""Telling image formats by their content, and opening them in GDAL without letting a file reach the network."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from ..common.errors import UserError
from .limits import MAX_VRT_DEPTH, MAX_VRT_SOURCES
from .xml import read_xml

PICTURES = ("PNG", "JPEG", "WEBP", "BMP")
CACHE_BYTES = 256 * 2**20  # GDAL's own default grows with the machine's memory

_SIGNATURES = {
    "VRT": rb"[^\0]*<VRTDataset",  # first, as in GDAL, which would take any file that matches for one
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
# Parts of a VRT that run code, or that name further files in ways of their own.
_UNSAFE_TAGS = {"pixelfunctioncode", "rpctransformer", "geoloctransformer", "processingsteps", "verticalshiftgrids"}
_SOURCE_TAGS = {"sourcefilename", "sourcedataset"}
_REMOTE = re.compile(r"/vsi|://|<")


def driver_of(path: str | Path) -> str:
    """The GDAL driver for a file's first bytes, whatever its suffix."""
    if not os.path.isfile(path):
        raise UserError(f"{path}: no such file; give the path of an image on this machine")
    with open(path, "rb", buffering=0) as file:
        found = _SIGNATURE.match(file.read(1024))
    if found is None or found.lastgroup is None:
        raise UserError(f"{path}: not a TIFF, VRT, JPEG 2000, PNG, JPEG, WebP or BMP image; convert it to GeoTIFF")
    return found.lastgroup


def gdal_settings() -> Any:
    """The context for every GDAL call. Without a folder listing, GDAL tries only the side files that are vetted."""
    import rasterio

    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE", GDAL_VRT_ENABLE_PYTHON="NO")


@contextmanager
def georeference_optional() -> Iterator[None]:
    """Silence rasterio's warning. Filters are shared by threads, so enter this around a pool of them too."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal to")
        yield


def open_dataset(path: Path, **options: str) -> Any:
    """Open a file with rasterio, once it and all that it refers to are known to be local images."""
    from rasterio.env import get_gdal_config, set_gdal_config

    if "GDAL_CACHEMAX" not in os.environ and get_gdal_config("GDAL_CACHEMAX") > CACHE_BYTES:
        set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    with gdal_settings():
        _vet_links(path.absolute(), 0)
        return _open(path.absolute(), **options)


def _vet_links(path: Path, depth: int) -> int:
    """Check the files that GDAL would open along with this one, and count them as often as they are referred to."""
    if depth > MAX_VRT_DEPTH:
        raise UserError(f"{path}: images refer to each other past the limit of {MAX_VRT_DEPTH} levels; flatten the VRT")
    linked = [Path(side) for end in ("ovr", "OVR", "msk", "MSK") if os.path.exists(side := f"{path}.{end}")]
    linked += vrt_sources(path) if driver_of(path) == "VRT" else []
    count = sum(_vet(other, other.stat().st_ctime_ns, depth + 1) for other in linked)
    if count > MAX_VRT_SOURCES:
        raise UserError(f"{path}: past the limit of {MAX_VRT_SOURCES:,} sources for a mosaic; cut it in parts")
    return count


@lru_cache(maxsize=2**16)
def _vet(path: Path, changed: int, depth: int) -> int:
    """Remembered until the file changes, since a mosaic of thousands of pieces is opened again and again."""
    count = _vet_links(path, depth)
    _open(path).close()
    return count + 1


def _open(path: Path, **options: str) -> Any:
    import rasterio

    driver = driver_of(path)
    with gdal_errors(path), georeference_optional():
        dataset = rasterio.open(path, driver=driver, **options)
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        dataset.close()
        raise UserError(f"{path}: keeps its overviews in a file elsewhere; rewrite it (gdal_translate -of COG)")
    return dataset


@contextmanager
def gdal_errors(path: Path) -> Iterator[None]:
    """Turn GDAL's failures, not all of which rasterio wraps in errors of its own, into one line."""
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    try:
        yield
    except UserError:
        raise
    except (RasterioError, CPLE_BaseError, ValueError) as error:
        raise damaged(path, error) from error


def damaged(path: object, cause: object) -> UserError:
    """The error for an image that cannot be decoded."""
    cause = getattr(cause, "__cause__", None) or cause
    return UserError(f"{path}: damaged or cut short ({' '.join(str(cause).split())}); copy or export it again")


def vrt_sources(path: Path) -> list[Path]:
    """The files that a VRT is made of. One that names anything but local files is refused."""
    sources = []
    for element in read_xml(path).iter():
        # GDAL ignores letter case, and takes an attribute wherever it takes an element.
        attributes = {_plain(key): value for key, value in element.attrib.items()}
        tag = _plain(element.tag)
        if tag in _UNSAFE_TAGS or (_UNSAFE_TAGS | _SOURCE_TAGS) & set(attributes) or _moves_root(tag, attributes):
            raise UserError(f"{path}: <{element.tag}> is not supported in a VRT; write it out with gdal_translate")
        if tag in _SOURCE_TAGS:
            sources.append(_local_source(path, element, attributes.get("relativetovrt", "0")))
        elif tag.endswith("srs") and (element.text or "").strip().lower().startswith(("http", "/vsi")):
            raise UserError(f"{path}: its CRS is a link, which is not followed; give it as WKT or an EPSG code")
    return sources


def _plain(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _moves_root(tag: str, attributes: dict[str, str]) -> bool:
    return tag == "ooi" and any(value.upper() == "ROOT_PATH" for value in attributes.values())


def _local_source(vrt: Path, element: Element, relative: str) -> Path:
    name = element.text or ""
    source = (vrt.resolve().parent / name if relative.strip() == "1" else Path(name)).absolute()
    # A name such as "WMS:..." is a connection string to GDAL, even where a file of that name exists.
    if _REMOTE.search(name) or re.match(r"\w\w+:|\s", name) or not os.path.isfile(source):
        raise UserError(f"{vrt}: its source {name!r} is not a file on this machine; fetch it and rebuild the VRT")
    return source
