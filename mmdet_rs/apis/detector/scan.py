"""The stream from rows of windows to their boxes: one thread reads and scales while others run the network."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from ...common.errors import UserError
from ...formats.records import Objects
from ...geometry.boxes import fit_boxes, to_corners
from ...raster import FILL
from ...tiling.merge import merge_views, merge_windows
from .network import Boxes, Network
from .plan import Plan, Planner
from .reading import RowReader
from .result import Detections
from .threads import map_ahead, read_ahead

# A row's boxes are one table with these columns. Corners are in the window's pixels, at the scene's own resolution.
FLIP, WINDOW, LABEL, SCORE, CORNERS, COLUMNS = 0, 1, 2, 3, slice(4, 12), 12
_FLIPS = (1, 1), (-1, 1), (1, -1), (-1, -1)
# Parts of a cut object score less than the whole, so scenes that need merging are searched down to this share
# of the threshold; but not below a floor, under which there is little but noise.
_PART_SCORE, _PART_FLOOR = 0.5, 0.01
# A batch that cannot be filled with images of its shape waits for this many batches of others.
_PATIENCE = 6


@dataclass
class Task:
    """One row of a scene, and what came of it.

    ``tiles`` is how many tables it will have, which is known once it has been read. A task that starts with it set
    needs no reading, and only keeps its place in the stream.
    """

    name: str
    plan: Plan | None = None
    row: int | None = None
    error: Exception | None = None
    tables: list[np.ndarray] = field(default_factory=list)
    tiles: int | None = None

    @property
    def table(self) -> np.ndarray:
        return np.concatenate([np.empty((0, COLUMNS)), *self.tables])


class _Tile(NamedTuple):
    task: Task
    flip: int
    window: int
    pixels: np.ndarray
    valid: np.ndarray | None
    source_size: tuple[int, int]
    score: float


def scene_tasks(planner: Planner, name: str, source: Any) -> list[Task]:
    """A task for each row of a scene; or a single one, if the scene cannot be opened or lies outside the area."""
    try:
        plan = planner.plan(name, source)
    except (UserError, OSError) as error:
        return [Task(name, error=error, tiles=0)]
    return [Task(name, plan, row) for row in range(len(plan.rows))] or [Task(name, plan, tiles=0)]


def scan(network: Network, planner: Planner, tasks: Iterable[Task]) -> Iterator[Task]:
    """Run the tasks and yield them in order. One that cannot be read comes back with its ``error``."""
    begun: deque[Task] = deque()
    batches, run = _batches(network, planner, _tiles(planner, tasks, begun)), partial(_run, network)
    first = list(islice(batches, 2))
    if len(first) < 2:  # A lone batch is done soonest here, on all of this thread's cores.
        stream: Iterator[list[tuple[Task, np.ndarray]]] = map(run, first)
    else:
        workers, start = network.workers()
        stream = map_ahead(run, chain(first, read_ahead(batches, 2)), 2 * workers + 1, workers, start)
    for results in stream:
        for task, table in results:
            task.tables.append(table)
        while begun and len(begun[0].tables) == begun[0].tiles:
            yield begun.popleft()
    yield from begun


def merge_scene(planner: Planner, plan: Plan, tables: dict[int, np.ndarray]) -> Detections:
    """A scene's objects, from the table of each of its rows."""
    size, card, flips = (plan.raster.width, plan.raster.height), planner.card, len(planner.flips)
    views: list[list] = [[] for _ in range(len(planner.options.scales) * flips)]
    for index, row in enumerate(plan.rows):
        table = tables[index]
        table = table[np.lexsort((table[:, FLIP], table[:, WINDOW]))]  # Batches finish in no fixed order.
        for part in np.split(table, 1 + np.flatnonzero(np.diff(table[:, [FLIP, WINDOW]], axis=0).any(1))):
            if len(part):
                objects = Objects.of(part[:, CORNERS], part[:, LABEL], part[:, SCORE])
                views[row.scale * flips + int(part[0, FLIP])].append((row.windows[int(part[0, WINDOW])], objects))
    found = merge_views([merge_windows(parts, size, card.oriented) for parts in views], card.oriented)
    keep = found.scores >= planner.score
    if plan.region is not None:
        keep &= shapely.intersects_xy(plan.region, *found.corners.mean(1).T)
    return Detections(plan.name, found[keep], card.classes, card.oriented, plan.raster, card.scaling)


def padded(images: list[np.ndarray], multiple: int) -> np.ndarray:
    """HWC images as one NHWC batch, each padded with ``FILL`` as the first one needs."""
    batch = np.full((len(images), *_padded_shape(images[0], multiple)), FILL, np.uint8)
    for slot, image in zip(batch, images):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch


def _padded_shape(image: np.ndarray, multiple: int) -> tuple[int, int, int]:
    height, width, bands = image.shape
    return height + -height % multiple, width + -width % multiple, bands


def _tiles(planner: Planner, tasks: Iterable[Task], begun: deque[Task]) -> Iterator[_Tile]:
    for _, same_scene in groupby(tasks, lambda task: task.name):
        reader, error = None, None
        try:
            for task in same_scene:
                begun.append(task)
                if task.tiles is not None or task.plan is None:
                    continue
                reader, count = reader or RowReader(task.plan.raster), 0
                try:
                    for tile in () if error else _row_tiles(planner, reader, task):
                        count += 1
                        yield tile
                except (UserError, OSError) as caught:
                    error = caught
                task.error, task.tiles = error, count
        finally:
            if reader:
                reader.raster.close()


def _row_tiles(planner: Planner, reader: RowReader, task: Task) -> Iterator[_Tile]:
    assert task.plan and task.row is not None
    rows = task.plan.rows
    alone = len(rows) == len(rows[0].windows) == len(planner.flips) == 1
    score = planner.score if alone else min(planner.score, max(planner.score * _PART_SCORE, _PART_FLOOR))
    for index, (window, (pixels, valid)) in enumerate(reader.read(rows[task.row])):
        if valid is None or valid.any():
            pixels = planner.card.scaling.apply(pixels, valid)
            for flip in planner.flips:
                x, y = _FLIPS[flip]
                yield _Tile(task, flip, index, pixels[::y, ::x], valid, window[2:], score)


def _batches(network: Network, planner: Planner, tiles: Iterator[_Tile]) -> Iterator[tuple[list[_Tile], np.ndarray]]:
    """Batches of tiles of one padded shape. Padding to a companion's shape would change a tile's result."""
    waiting: dict[tuple, tuple[int, list[_Tile]]] = {}

    def send(key: tuple) -> tuple[list[_Tile], np.ndarray]:
        batch = waiting.pop(key)[1]
        return batch, padded([tile.pixels for tile in batch], network.multiple)

    for number, tile in enumerate(tiles):
        height, width, _ = _padded_shape(tile.pixels, network.multiple)
        key, full = (
            (height, width, tile.score),
            planner.options.batch or max(network.batch_pixels // (height * width), 1),
        )
        batch = waiting.setdefault(key, (number + _PATIENCE * full, []))[1]
        batch.append(tile)
        if len(batch) >= full:
            yield send(key)
        for key in [key for key, (deadline, _) in waiting.items() if deadline <= number]:
            yield send(key)
    while waiting:
        yield send(next(iter(waiting)))


def _run(network: Network, batch: tuple[list[_Tile], np.ndarray]) -> list[tuple[Task, np.ndarray]]:
    tiles, images = batch
    return [(tile.task, _table(tile, found)) for tile, found in zip(tiles, network.detect(images, tiles[0].score))]


def _table(tile: _Tile, found: Boxes) -> np.ndarray:
    """A tile's boxes, unflipped and unzoomed, without those on padding or nodata."""
    boxes, scores, labels = found
    size = np.array(tile.pixels.shape[1::-1])
    corners = to_corners(boxes)
    keep: Any
    if boxes.shape[1] == 4:
        corners = corners.clip(0, size)
        keep = (corners[:, 2] > corners[:, 0]).all(1)
    else:
        keep = ((boxes[:, :2] >= 0) & (boxes[:, :2] <= size)).all(1) & np.isfinite(boxes).all(1)
    if tile.flip:
        corners = np.where(np.array(_FLIPS[tile.flip]) < 0, size - corners, corners)
        corners = to_corners(fit_boxes(corners, oriented=boxes.shape[1] == 5))  # Back to the usual order of corners.
    if tile.valid is not None:
        keep[keep] = _valid_share(tile.valid, fit_boxes(corners[keep], oriented=False)) >= 0.5
    table = np.empty((len(boxes), COLUMNS))
    table[:, FLIP], table[:, WINDOW], table[:, LABEL], table[:, SCORE] = tile.flip, tile.window, labels, scores
    table[:, CORNERS] = (corners * (tile.source_size / size)).reshape(-1, 8)
    return table[keep]


def _valid_share(valid: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sums, size = cv2.integral(valid.astype(np.uint8)), valid.shape[::-1]
    (x1, y1), (x2, y2) = (edge.clip(0, size).astype(int).T for edge in (np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])))
    return (sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]) / np.maximum((x2 - x1) * (y2 - y1), 1)
