"""A contact sheet of labels over their imagery."""

import math
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...formats import Collection, Scene
from ...geometry.boxes import quad_area
from ...geometry.windows import Window
from ...raster import Raster
from ...tiling.cutting import objects_in
from ...visualization.drawing import draw_objects, read_rgb, save_picture

_MOST = 9
_SHEET_SIDE = 1536
_GAP = 4
_LEAST_SHOWN = 12  # pixels of the sheet to a typical object; a scene that would show it smaller is cropped


def draw_sheet(labels: Collection, rasters: dict[str, Raster], out: Path) -> None:
    """Draw up to nine images, chosen to show every class."""
    if not rasters:
        raise UserError(f"{labels.source}: has no images to draw on; put them beside the labels")
    if out.exists() and any(out.samefile(str(raster.path)) for raster in rasters.values()):
        raise UserError(f"{out}: is one of the images, and would be overwritten; choose another name")
    scenes = _choose([scene for scene in labels.scenes if scene.name in rasters])
    columns = math.ceil(math.sqrt(len(scenes)))
    side = _SHEET_SIDE // max(columns, 1.5)
    cells = [_draw(scene, rasters[scene.name], labels.classes, int(side)) for scene in scenes]
    height, width = np.max([cell.shape[:2] for cell in cells], 0) + _GAP
    sheet = np.zeros((math.ceil(len(cells) / columns) * height - _GAP, columns * width - _GAP, 3), np.uint8)
    for index, cell in enumerate(cells):
        row, column = divmod(index, columns)
        sheet[row * height :, column * width :][: cell.shape[0], : cell.shape[1]] = cell
    save_picture(sheet, out)


def _choose(scenes: list[Scene]) -> list[Scene]:
    """Each time the scene that adds the most classes; among equals, at random."""
    scenes = [scene for scene in scenes if len(scene.objects)] or scenes
    left = [
        (scenes[i], set(scenes[i].objects.labels.tolist())) for i in np.random.default_rng(0).permutation(len(scenes))
    ]
    chosen, shown = list[Scene](), set[int]()
    while left and len(chosen) < _MOST:
        scene, classes = left.pop(int(np.argmax([len(classes - shown) for _, classes in left])))
        chosen.append(scene)
        shown |= classes
    return chosen


def _draw(scene: Scene, raster: Raster, classes: tuple[str, ...], side: int) -> np.ndarray:
    window = _window(scene, raster, side)
    size = np.maximum(1, np.round(np.array(window[2:]) * side / max(window[2:]))).astype(int)
    objects = objects_in(scene.objects, window, oriented=True)
    with raster:
        rgb = read_rgb(raster, window=window, size=tuple(size.tolist()))
    return draw_objects(rgb, objects.with_corners(objects.corners * size / window[2:]), classes)


def _window(scene: Scene, raster: Raster, side: int) -> Window:
    """The whole image, or as much around its most central object as leaves objects large enough to see."""
    full, corners = np.array([raster.width, raster.height]), scene.objects.corners
    if not len(corners):
        return Window(0, 0, raster.width, raster.height)
    reach = np.median(np.sqrt(quad_area(corners))) * side / _LEAST_SHOWN
    size = np.minimum(full, max(round(reach), side // 2))
    centres = corners.mean(1)
    centre = centres[np.abs(centres - np.median(centres, 0)).sum(1).argmin()]
    return Window(*np.clip(centre - size / 2, 0, full - size).astype(int).tolist(), *size.tolist())
