"""Describing a data set or raster, and what is wrong with it. This imports neither torch nor Numba."""

import shlex
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress_bar
from ...common.errors import UserError
from ...formats import SPLITS, Collection, Objects, Problem, Scene, read_labels_or_images
from ...geometry.boxes import is_horizontal, quad_area
from ...raster import Raster, fit_scaling
from .advice import WINDOW, advise, train_options

SIZE_BANDS = 0, 8, 16, 32, 64, np.inf


def inspect(data: str | Path, *, out: str | Path | None = None, **reading: Any) -> dict[str, Any]:
    """The facts about a folder, label file or image, as plain values.

    An object's size is the square root of its area, in pixels.

    Args:
        out: Where to draw a picture of the labels over their imagery.
        reading: Options of ``read_labels``.
    """
    labels = read_labels_or_images(data, **reading)
    rasters, unreadable = _open_all(labels)
    if unreadable and not rasters and not labels.format:
        raise UserError(str(unreadable[0]))
    objects = Objects.concatenate([scene.objects for scene in labels.scenes])
    sizes = np.sqrt(quad_area(objects.corners))
    labelled = [scene for scene in labels.scenes if scene.labelled]
    windows = np.array([_windows(scene) for scene in labelled if scene.size], np.int64).reshape(-1, 2).sum(0)
    facts: dict[str, Any] = {
        "path": str(data),
        "format": labels.format or None,
        "images": len(labels.scenes),
        "images_found": len(rasters),
        "images_labelled": len(labelled),
        "images_with_objects": sum(len(scene.objects) > 0 for scene in labelled),
        "windows": {"size": WINDOW, "count": int(windows[0]), "with_objects": int(windows[1])},
        "splits": {name: n for name in SPLITS if (n := sum(scene.split == name for scene in labels.scenes))},
        "objects": len(objects),
        "turned": int((~is_horizontal(objects.corners, 0.5)).sum()),
        "difficult": int(objects.difficult.sum()),
        "crowd": int(objects.crowd.sum()),
        "classes": _classes(labels, objects, sizes),
        "object_size": _spread(sizes),
        "size_bands": _size_bands(sizes),
        "imagery": _imagery(list(rasters.values())),
        "problems": [vars(problem) for problem in (*labels.problems, *unreadable)],
    }
    facts["notes"] = advise(facts)
    facts["command"] = None
    if any(len(scene.objects) and scene.name in rasters for scene in labels.scenes):
        given = [f"--{key.replace('_', '-')}={value}" for key, value in reading.items() if value and key != "oriented"]
        words = ["mmdet-rs", "train", "dcn-yolo-n", "--data", str(data), *given, *train_options(facts)]
        facts["command"] = shlex.join(words)
    if out is not None:
        from .sheet import draw_sheet

        draw_sheet(labels, rasters, Path(out))
    return facts


def _open_all(labels: Collection) -> tuple[dict[str, Raster], list[Problem]]:
    rasters, problems = {}, []
    with progress_bar(disable=len(labels.scenes) < 2000) as progress:
        for scene in progress.track([scene for scene in labels.scenes if scene.path], description="Images"):
            try:
                rasters[scene.name] = Raster(str(scene.path))
            except UserError as error:
                problems.append(Problem.unreadable(scene.path, error))
    return rasters, problems


def _windows(scene: Scene) -> tuple[int, int]:
    """How many windows cover a scene's labelled part, and how many of them hold the centre of an object."""
    across = np.maximum(1, np.round(np.array(scene.size) / WINDOW))
    if across.max() == 1:
        return 1, len(scene.objects) > 0
    cells = (scene.objects.corners.mean(1) / scene.size * across).clip(0, across - 1) // 1
    share = 1 if scene.region is None else scene.region.area / np.prod(scene.size or 1)
    used = len(np.unique(cells @ (1, across[0])))
    return max(used, round(across.prod() * share)), used


def _classes(labels: Collection, objects: Objects, sizes: np.ndarray) -> dict[str, dict[str, Any]]:
    images = Counter(label for scene in labels.scenes for label in set(scene.objects.labels.tolist()))
    counts = np.bincount(objects.labels, minlength=len(labels.classes))
    groups = np.split(sizes[objects.labels.argsort()], counts.cumsum()[:-1])
    return {
        name: {"objects": len(group), "images": images[label], "size": _spread(group)}
        for label, (name, group) in enumerate(zip(labels.classes, groups))
    }


def _spread(values: Any) -> dict[str, float] | None:
    if not len(values):
        return None
    found = np.percentile(values, (0, 50, 100))
    return {name: float(f"{value:.6g}") for name, value in zip(("min", "median", "max"), found)}


def _size_bands(sizes: np.ndarray) -> dict[str, int]:
    names = [f"{low}-{high}" if high < np.inf else f"{low}+" for low, high in pairwise(SIZE_BANDS)]
    return dict(zip(names, np.histogram(sizes, SIZE_BANDS)[0].tolist()))


def _imagery(rasters: list[Raster]) -> dict[str, Any] | None:
    if not rasters:
        return None
    kinds: dict[tuple[int, str], list[Raster]] = {}
    for raster in rasters:
        kinds.setdefault((raster.count, "complex" if raster.complex else raster.dtype.name), []).append(raster)
    placed = [raster for raster in rasters if raster.crs is not None]
    return {
        "width": _spread([raster.width for raster in rasters]),
        "height": _spread([raster.height for raster in rasters]),
        "kinds": [_kind(bands, dtype, group) for (bands, dtype), group in kinds.items()],
        "crs": dict(Counter(_crs_name(raster.crs.to_wkt()) for raster in placed)),
        "resolution_m": _spread([raster.resolution for raster in placed if raster.resolution]),
    }


def _kind(bands: int, dtype: str, rasters: list[Raster]) -> dict[str, Any]:
    """``scaling`` is what training would stretch to 0–255."""
    scaling = fit_scaling(rasters)
    return {
        "bands": bands,
        "dtype": dtype,
        "images": len(rasters),
        "example": str(rasters[0]),
        "nodata": sorted({f"{raster.nodata:g}" for raster in rasters if raster.nodata is not None}),
        "scaling": None if scaling.is_plain else {"low": list(scaling.low), "high": list(scaling.high)},
    }


@cache
def _crs_name(wkt: str) -> str:
    from rasterio.crs import CRS

    authority = CRS.from_wkt(wkt).to_authority(confidence_threshold=90)
    return ":".join(authority) if authority else "a CRS of its own"
