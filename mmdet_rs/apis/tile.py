"""Cutting scenes and their labels into tiles."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ..common.console import progress_bar, say
from ..common.errors import UserError
from ..formats import SPLITS, Collection, Scene, read_labels_or_images
from ..formats.datasets import image_folder, new_folder, write_labels
from ..formats.names import scene_stems
from ..raster import Raster
from ..raster.opening import georeference_optional
from ..raster.writing import choose_image_format
from ..tiling.cutting import Tile, cut
from ..tiling.grid import grid
from ..tiling.split import deal, divide
from ..tiling.views import zoomed_grid
from .convert import labels_to_write

TILE_FORMATS = ("dota", "yolo", "coco", "csv")
_DECODED_BYTES = 2**32  # pictures are decoded whole, so fewer threads work where they are huge


@dataclass(frozen=True)
class _Job:
    """Tiles of one scene that one thread cuts."""

    scene: Scene
    raster: Raster
    suffix: str
    tiles: list[Tile]


def tile(
    data: str | Path,
    out: str | Path,
    size: int = 1024,
    overlap: int | None = None,
    *,
    to: str = "dota",
    image_format: str | None = None,
    split: Sequence[float] | None = None,
    by_tile: bool = False,
    sample: int | None = None,
    seed: int = 0,
    bands: Sequence[int] | None = None,
    oriented: bool | None = None,
    **reading: Any,
) -> Collection:
    """Write overlapping tiles and their labels to a new folder, and return them.

    Args:
        overlap: By default 200 pixels, or a fifth of a tile of 400 or less.
        image_format: ``png``, ``jpg`` or ``tif``; by default whichever loses nothing.
        split: Shares of train, val and test, which replace any published split. Scenes are dealt whole.
        by_tile: Deal tiles instead, as DCN-YOLO's paper does. Overlapping tiles then share pixels across splits.
        sample: Keep only this many tiles, drawn at random.
        oriented: False makes every box horizontal; by default they stay as labelled.
        reading: Options of ``read_labels``.
    """
    _check(to, split, by_tile)
    overlap = (200 if size > 400 else size // 5) if overlap is None else overlap
    grid(size, size, size, overlap)  # refuses a wrong overlap before any work
    labels = labels_to_write(read_labels_or_images, data, to, oriented, reading)
    scenes = [scene for scene in labels.scenes if scene.path]
    if not scenes:
        raise UserError(f"{data}: has labels but no images; put the images beside them")
    if split:
        scenes = [replace(scene, split=None) for scene in scenes if scene.labelled] or scenes
    if split and not by_tile:
        parts = divide(scenes, [*split, 0][:3], seed)
        scenes = [replace(scene, split=name) for name, part in zip(SPLITS, parts) for scene in part]
    jobs = [_plan(scene, stem, size, overlap, bands, image_format) for scene, stem in zip(scenes, scene_stems(scenes))]
    jobs = _draw(jobs, sample, split if by_tile else None, seed)
    with new_folder(Path(out)) as folder:
        found = _run(jobs, folder, to, replace(labels, scenes=scenes).oriented)
        tiles = [scene for scene in found if scene]
        notes = write_labels(replace(labels, scenes=tiles), folder, to)
    notes += [f"Tiles left out, since they hold no valid pixel: {found.count(None):,}"] * (len(tiles) < len(found))
    notes += ["Complex samples are written as their amplitude"] * any(job.raster.complex for job in jobs)
    for note in notes:
        say(note)
    tiles = [replace(scene, path=Path(out, image_folder(to, scene.split), scene.name)) for scene in tiles]
    return Collection(labels.classes, tiles, str(out), to)


def _check(to: str, split: Sequence[float] | None, by_tile: bool) -> None:
    if to not in TILE_FORMATS:
        raise UserError(f"tiles cannot be labelled in {to!r}; choose from {', '.join(TILE_FORMATS)}")
    if split is not None and not (len(split) in (2, 3) and min(split) >= 0 and 0 < sum(split) < float("inf")):
        raise UserError("--split takes two or three shares, for train, val and test; write it as in 7:1:2")
    if by_tile and split is None:
        raise UserError("--by-tile says how to split, but not in what shares; add --split 7:1:2")


def _plan(scene: Scene, stem: str, size: int, overlap: int, bands: Sequence[int] | None, wanted: str | None) -> _Job:
    raster = Raster(str(scene.path), bands)
    windows = zoomed_grid(raster.width, raster.height, size, overlap, 1, scene.region)
    tiles = [Tile(window, f"{stem}__{size}__{window.x}___{window.y}", scene.split) for window in windows]
    return _Job(scene, raster, choose_image_format(raster, wanted), tiles)


def _draw(jobs: list[_Job], sample: int | None, shares: Sequence[float] | None, seed: int) -> list[_Job]:
    """Keep a random sample of the tiles, and deal them into splits; either or neither."""
    names = {tile: f"{tile.split}/{tile.stem}" for job in jobs for tile in job.tiles}
    if sample is not None and sample < len(names):
        # Drawn with another seed than the split, or it would hold the head of the same order.
        drawn = deal(list(names.values()), (sample, len(names) - sample), ~seed)
        names = {tile: name for tile, name in names.items() if drawn[name] == 0}
    parts = deal(list(names.values()), shares, seed) if shares else {}
    splits = {tile: SPLITS[parts[name]] if shares else tile.split for tile, name in names.items()}
    return [replace(job, tiles=[replace(t, split=splits[t]) for t in job.tiles if t in splits]) for job in jobs]


def _run(jobs: list[_Job], folder: Path, to: str, oriented: bool) -> list[Scene | None]:
    """A thread takes a whole picture, or one row of a file that is read by window."""
    pieces = [piece for job in jobs if job.tiles for piece in (_rows(job) if job.raster.windowed else [job])]
    for split in {tile.split for job in jobs for tile in job.tiles}:
        (folder / image_folder(to, split)).mkdir(parents=True)
    held = max((r.width * r.height * r.count for job in jobs if not (r := job.raster).windowed), default=1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stopped = threading.Event()

    def work(job: _Job, advance: Callable[[], None]) -> list[Scene | None]:
        paths = [folder / image_folder(to, tile.split) / f"{tile.stem}.{job.suffix}" for tile in job.tiles]
        found = []
        with job.raster:
            for scene in cut(job.scene, job.raster, job.tiles, paths, oriented):
                if stopped.is_set():
                    break
                found.append(scene)
                advance()
        return found

    pool = ThreadPoolExecutor(max(1, min(cores, _DECODED_BYTES // held)))
    with georeference_optional(), progress_bar() as progress:
        task = progress.add_task("Tiles", total=sum(len(job.tiles) for job in jobs))
        try:
            # The longest first, so that no thread is left alone with one at the end.
            order = sorted(range(len(pieces)), key=lambda i: -len(pieces[i].tiles))
            futures = {i: pool.submit(work, pieces[i], lambda: progress.advance(task)) for i in order}
            done = {i: future.result() for i, future in futures.items()}
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return [scene for i in sorted(done) for scene in done[i]]


def _rows(job: _Job) -> list[_Job]:
    """A job for each row of tiles, each with a file handle of its own."""
    rows = groupby(job.tiles, lambda tile: tile.window.y)
    return [replace(job, raster=deepcopy(job.raster), tiles=list(tiles)) for _, tiles in rows]
